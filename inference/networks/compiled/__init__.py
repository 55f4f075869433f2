"""The junction tree's compiled algorithm."""
