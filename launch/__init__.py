"""Job files, launchers and the command line."""
