"""The topic model in PyMC."""
