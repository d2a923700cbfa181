"""What the benchmarks share: starting ranks, timing, checking and reporting."""
