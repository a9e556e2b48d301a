"""Validation of a table and its study design, and their encoding as arrays."""
