"""What ops are built from. Nothing here is an op, and nothing here imports one."""
