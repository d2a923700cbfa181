"""The check that ranks are making the same calls."""
