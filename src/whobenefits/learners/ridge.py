"""Ridge regression with penalties chosen by maximising the marginal likelihood."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, logit

Link = Literal["identity", "logit", "log"]

UNPENALISED = 0  # the penalty group of coefficients with only a negligible penalty
_MAX_ITERATIONS = 8
_SMALL_STEP = 0.4  # in the linear predictor, for any row
_CONVERGENCE_TOLERANCE = 0.002  # on the root mean square change in the linear predictor


@dataclass(frozen=True, eq=False)
class Ridge:
    coefficients: np.ndarray  # the intercept first
    link: Link
    max_linear_predictor: (
        float  # caps the linear predictor, to limit extrapolation under the log link
    )

    def predict(self, basis: np.ndarray) -> np.ndarray:
        return self.apply_inverse_link(
            basis @ self.coefficients[1:].astype(basis.dtype) + self.coefficients[0]
        )

    def apply_inverse_link(self, linear_predictor: np.ndarray) -> np.ndarray:
        return _apply_inverse_link(
            np.minimum(linear_predictor, self.max_linear_predictor), self.link
        )


def fit_ridge(
    basis: np.ndarray, groups: np.ndarray, y: np.ndarray, weights: np.ndarray, link: Link
) -> Ridge:
    """Columns in the same group share a penalty. `weights` should average one."""
    groups = np.concatenate([[UNPENALISED], groups])
    design_matrix = np.ones((len(y), len(groups)), order="F")
    design_matrix[:, 1:] = basis
    max_linear_predictor = (
        float(np.log(3 * y.max())) if link == "log" else float(np.finfo(np.float32).max)
    )
    coefficients = np.zeros(len(groups))
    coefficients[0] = _apply_link(float(np.average(y, weights=weights)), link)
    linear_predictor = np.full(len(y), coefficients[0])
    penalties = np.where(groups == UNPENALISED, 1e-2 if link == "logit" else 1e-6, 10.0)
    gram = np.zeros((0, 0))
    max_change = np.inf

    def compute_mean(linear_predictor: np.ndarray) -> np.ndarray:
        return _apply_inverse_link(np.minimum(linear_predictor, max_linear_predictor + 3), link)

    def compute_loss(linear_predictor: np.ndarray, coefficients: np.ndarray) -> float:
        if link == "logit":
            deviance = 2 * (np.logaddexp(0, linear_predictor) - y * linear_predictor)
        else:
            deviance = (y - compute_mean(linear_predictor)) ** 2
        return float(weights @ deviance + penalties[1:] @ coefficients[1:] ** 2)

    fitted = compute_mean(linear_predictor)
    for _ in range(_MAX_ITERATIONS if link != "identity" or (groups != UNPENALISED).any() else 1):
        slope = fitted if link == "log" else np.ones(1)
        # The curvature hardly changes after a small step, and on the identity scale never.
        if gram.size == 0 or (link != "identity" and max_change > _SMALL_STEP):
            curvature = fitted * (1 - fitted) if link == "logit" else slope**2
            scaled = design_matrix * np.sqrt(weights * curvature)[:, None]
            gram = scaled.T @ scaled
        inverse = np.linalg.inv(gram + np.diag(penalties))
        step = inverse @ (
            design_matrix.T @ (weights * slope * (y - fitted)) - penalties * coefficients
        )
        change = design_matrix @ step
        max_change = float(np.abs(change).max())
        if link != "identity" and max_change > _SMALL_STEP:
            previous_loss = compute_loss(linear_predictor, coefficients)
            for _ in range(8):
                if compute_loss(linear_predictor + change, coefficients + step) <= previous_loss:
                    break
                step, change = step / 2, change / 2
        coefficients, linear_predictor = coefficients + step, linear_predictor + change
        fitted = compute_mean(linear_predictor)
        if change @ change < _CONVERGENCE_TOLERANCE**2 * len(y):
            break
        # MacKay's update: a group's penalty is its degrees of freedom over its squared norm.
        degrees_of_freedom = np.clip(1 - penalties * np.diag(inverse), 0, 1)
        noise_variance = weights @ (y - fitted) ** 2 / max(len(y) - degrees_of_freedom.sum(), 1.0)
        scaled_degrees_of_freedom = (
            np.bincount(groups, degrees_of_freedom) * (1.0 if link == "logit" else noise_variance)
            + 1e-12
        )
        squared_norms = np.bincount(groups, coefficients**2) + 1e-16
        penalties = np.where(
            groups == UNPENALISED,
            penalties,
            np.clip(scaled_degrees_of_freedom / squared_norms, 1e-2, 1e9)[groups],
        )
    return Ridge(coefficients, link, max_linear_predictor)


def _apply_inverse_link(linear_predictor: np.ndarray, link: Link) -> np.ndarray:
    if link == "logit":
        return expit(linear_predictor)
    return np.exp(linear_predictor) if link == "log" else linear_predictor


def _apply_link(mean: float, link: Link) -> float:
    if link == "logit":
        return float(logit(np.clip(mean, 1e-6, 1 - 1e-6)))
    return float(np.log(mean)) if link == "log" else mean
