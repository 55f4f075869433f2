"""Discrete Bayesian networks: tables, graphs and files."""
