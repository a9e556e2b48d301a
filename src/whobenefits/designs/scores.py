"""Doubly robust (AIPW) scores: every design reduces to a few numbers per row that can be summed."""

from dataclasses import dataclass

import numpy as np

from whobenefits.data.study import StudyData
from whobenefits.designs.estimands import EFFECT, ArmContrast, Target
from whobenefits.designs.nuisance import NuisancePredictions


@dataclass(frozen=True, eq=False)
class Numerator:
    """Each row's score for one target.

    Attributes:
        bias: The part of `values` that estimates the outcome model's remaining bias.
        residual_term: The part that comes from residuals, if `Scores.realised_mass` rescales it.
    """

    values: np.ndarray
    bias: np.ndarray | None = None
    residual_term: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Scores:
    """A target's estimate in any group is the sum of its numerator over the sum of `mass`.

    Sampling weights are not yet applied. `RieszRepresenter` describes the other attributes.

    Attributes:
        realised_mass: The denominator of each numerator's `residual_term`.
        balancing_weights: The weight of each residual: positive if treated, otherwise negative.
        residuals: Those of the primary outcome.
        missingness_weights: The inverse probability of an observed outcome; 0 if it is missing.
        representer_totals: `mass` times the weights that the row would have under each treatment.
    """

    numerators: dict[Target, Numerator]
    mass: np.ndarray
    realised_mass: np.ndarray | None
    balancing_weights: np.ndarray
    residuals: np.ndarray
    missingness_weights: np.ndarray
    leverage: np.ndarray
    representer_totals: np.ndarray
    side_mask: np.ndarray
    has_overlap: np.ndarray

    @property
    def effect(self) -> np.ndarray:
        return self.numerators[EFFECT].values


def compute_scores(
    study: StudyData,
    predictions: NuisancePredictions,
    contrast: ArmContrast,
    balancing_weights: np.ndarray | None = None,
    treated_arms: np.ndarray | None = None,
) -> Scores:
    """Compute each row's scores.

    Args:
        study: The rows.
        predictions: Their out-of-fold predictions.
        contrast: The arms and the estimand.
        balancing_weights: Non-negative weights to use in place of the treatment model's.
        treated_arms: Each row's own arm in place of `contrast.treated`, as under a policy.
    """
    representer = predictions.treatment.compute_representer(study, contrast, treated_arms)
    mass, weights = representer.mass * predictions.has_peers, representer.residual_weights
    if balancing_weights is not None:
        weights = representer.side_mask * balancing_weights[:, None]
    weights = weights * (predictions.missingness_weights * predictions.has_peers)[:, None]
    signed_weights, mass_ratio = weights[:, 1] - weights[:, 0], representer.realised_mass_ratio

    def score_sides(means: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return (mass[:, None] * representer.functional(means) + weights * residuals[:, None]).T

    numerators, residuals = {}, [o.compute_residuals(study) for o in predictions.outcomes]
    for index, outcome in enumerate(predictions.outcomes):
        control, treated = score_sides(outcome.means, residuals[index])
        control_bias = treated_bias = effect_bias = None
        if outcome.bias is not None:
            # Scores are linear, so this is the change that subtracting `outcome.bias` would undo.
            bias_residuals = -study.select_own_arm(outcome.bias)
            control_bias, treated_bias = score_sides(outcome.bias, bias_residuals)
            effect_bias = treated_bias - control_bias
        residual_term = None if mass_ratio is None else signed_weights * residuals[index]
        numerators[Target(index)] = Numerator(treated - control, effect_bias, residual_term)
        if index == 0:
            numerators[Target(index, "treated")] = Numerator(treated, treated_bias)
            numerators[Target(index, "control")] = Numerator(control, control_bias)
    return Scores(
        numerators=numerators,
        mass=mass,
        realised_mass=None if mass_ratio is None else signed_weights * mass_ratio,
        balancing_weights=signed_weights,
        residuals=residuals[0],
        missingness_weights=predictions.missingness_weights,
        leverage=representer.leverage,
        representer_totals=mass * representer.weight_totals,
        side_mask=representer.side_mask,
        has_overlap=representer.has_overlap,
    )
