"""Sliding windows, and computing on them without expanding them."""
