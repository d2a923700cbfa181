"""Job files and flags: reading them, and checking them before any rank starts."""
