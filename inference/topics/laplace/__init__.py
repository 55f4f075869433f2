"""Normal approximations at the mode."""
