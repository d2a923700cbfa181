"""Integer arithmetic on shards: lengths, placement and plans. No arrays, no MPI."""
