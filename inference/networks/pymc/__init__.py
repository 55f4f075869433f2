"""Networks in PyMC."""
