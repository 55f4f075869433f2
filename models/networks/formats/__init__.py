"""Reading and writing network files."""
