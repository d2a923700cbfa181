"""Helpers for data-parallel training."""
