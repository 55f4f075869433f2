"""Studies of whether the answers are right. Run one from the folder above, as in `python -m accuracy.recovery`."""
