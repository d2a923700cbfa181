"""Gradients: asking for them, and replaying the tape."""
