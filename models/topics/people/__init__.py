"""People as the model sees them, and where they are held."""
