"""Fitting the disease-topic model, and the result."""
