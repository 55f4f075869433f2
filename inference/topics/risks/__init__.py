"""Predicting each person's risks."""
