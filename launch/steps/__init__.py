"""Jobs that list steps in place of code."""
