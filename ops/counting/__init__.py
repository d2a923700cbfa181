"""Ops that count elements, or find those of some kind."""
