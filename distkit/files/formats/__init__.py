"""The formats of array files."""
