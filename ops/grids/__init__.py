"""Values on grids: differences, integrals, interpolation and convolution."""
