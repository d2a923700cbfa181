"""Filters, objects and convolutions in n dimensions: `distkit.ndimage` and `distkit.signal`."""
