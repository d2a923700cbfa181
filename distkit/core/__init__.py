"""The machine: layouts, devices, the links between ranks, and the mesh."""
