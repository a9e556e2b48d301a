"""Readers and writers for files and dataframes, and column type inference."""
