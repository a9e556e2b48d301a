"""Subgroup estimates, policies and diagnostics, computed from scores and moments."""
