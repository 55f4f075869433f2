"""Comparing fits with each other and with data."""
