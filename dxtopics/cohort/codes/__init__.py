"""What codes mean: vocabularies, patterns, maps, and the coding that joins them. Nothing here reads a table."""
