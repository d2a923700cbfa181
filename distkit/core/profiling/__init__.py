"""Profiles: where each rank's time goes, by source line and op."""

VARIABLE = "DISTKIT_PROFILE"  # by which the launcher names the folder to the ranks
