"""Reading and writing with `x[...]`."""
