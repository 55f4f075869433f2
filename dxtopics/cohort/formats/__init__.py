"""The layouts of the sources that can be read."""
