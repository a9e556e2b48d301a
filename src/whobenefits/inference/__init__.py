"""Estimates and confidence intervals from sums of scores. It does no I/O and writes no prose."""
