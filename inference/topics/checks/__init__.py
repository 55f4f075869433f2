"""Checks of one fit."""
