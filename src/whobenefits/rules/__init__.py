"""Subgroup rules in the user's units and labels, with their text, row mask and SQL."""
