"""Checkpoints: nested state, saved whole or not at all."""
