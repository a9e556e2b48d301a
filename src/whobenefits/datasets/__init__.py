"""Simulated studies whose true effects are known."""

from whobenefits.datasets.clinical import trial
from whobenefits.datasets.paper import paper_simulation
from whobenefits.datasets.simulated import Simulated

__all__ = ["Simulated", "paper_simulation", "trial"]
