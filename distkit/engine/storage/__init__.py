"""A layout plus this rank's arrays, and the ways that data moves between shards."""
