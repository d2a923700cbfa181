"""The operations: one file per family, each forward beside its adjoint."""
