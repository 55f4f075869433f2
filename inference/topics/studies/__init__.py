"""Analyses of a fit for epidemiological studies."""
