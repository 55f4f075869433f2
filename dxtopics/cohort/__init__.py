"""Cohorts of people with first diagnoses, and their readers."""
