"""Fitting and reporting direct effects."""
