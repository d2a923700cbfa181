"""The engine that defers elementwise ops and runs a chain of them in one pass. It knows no op."""
