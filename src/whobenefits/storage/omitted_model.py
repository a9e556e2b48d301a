"""The placeholder for a model that was not saved."""

from dataclasses import dataclass
from typing import NoReturn

from whobenefits.io.columns import Table
from whobenefits.notices import InputError


@dataclass(frozen=True)
class OmittedModel:
    """Replaces each model in a result that was saved with `model=False`."""

    def predict_arms(self, covariates: Table) -> NoReturn:
        raise InputError(
            "This result was saved without its model, so it cannot predict. Its rules still work."
        )
