"""Candidate rules from the discovery sample. No search receives a held-out outcome."""
