"""Models that a user has changed in PyMC: opening them, fitting them, and recording what was changed."""
