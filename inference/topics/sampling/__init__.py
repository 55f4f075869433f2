"""NUTS, ADVI and draws made in PyMC."""
