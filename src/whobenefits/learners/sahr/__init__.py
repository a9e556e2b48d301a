"""SAHR, the subgroup-aware holistic ridge of Hamisheh Bahar.

The public estimator is in `estimator`, so that importing this package does not import scikit-learn.
"""

from whobenefits.learners.sahr.fit import fit_sahr
from whobenefits.learners.sahr.model import SahrModel
from whobenefits.learners.sahr.settings import SahrSettings

__all__ = ["SahrModel", "SahrSettings", "fit_sahr"]
