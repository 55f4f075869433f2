"""The years ahead of a person: simulated paths, and the risks that follow from them."""
