"""The compiled passes over people."""
