"""Finding the posterior mode."""
