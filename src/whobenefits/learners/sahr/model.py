"""A fitted SAHR model: the arrays that prediction needs, separate from training."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from whobenefits.io.columns import Table
from whobenefits.learners.encoder import FeatureEncoder
from whobenefits.learners.nystroem import Nystroem
from whobenefits.learners.sahr.mixture import Mixture
from whobenefits.learners.sahr.settings import SahrSettings

_BLOCK_ROW_COUNT = 8192


@dataclass(frozen=True, eq=False)
class SahrBasis:
    """A row's features: an intercept, its standardised covariates, its centred Nyström features."""

    stretch: np.ndarray  # covariates @ stretch are the coordinates in which the kernel is isotropic
    nystroem: Nystroem
    centre: np.ndarray

    @property
    def groups(self) -> tuple[slice, slice]:
        """The column slices of the covariates and of the Nyström features."""
        return slice(1, 1 + len(self.stretch)), slice(1 + len(self.stretch), None)

    def compute_features(self, x: np.ndarray) -> np.ndarray:
        kernel_features = self.nystroem.compute_features(x @ self.stretch) - self.centre
        return np.column_stack([np.ones(len(x)), x, kernel_features])

    def get_kernel_features(self, features: np.ndarray) -> np.ndarray:
        return features[:, self.groups[1]]


@dataclass(frozen=True, eq=False)
class SahrModel:
    encoder: FeatureEncoder
    basis: SahrBasis
    mixture: Mixture
    coefficients: np.ndarray  # by component, arm and feature, in the outcome's units
    is_bounded: bool  # whether predictions are probabilities, clipped to [0, 1]
    settings: SahrSettings  # with every tuned value filled in

    def predict_arms(self, covariates: Table) -> np.ndarray:
        """[row, arm] mean outcomes; for a continuous basis, at the values 0 and 1."""
        means = np.empty((covariates.row_count, self.coefficients.shape[1]))
        for row_indices, features, labels in iterate_blocks(
            covariates, self.encoder, self.basis, self.mixture
        ):
            for component, coefficients in enumerate(self.coefficients):
                component_mask = labels == component
                means[row_indices[component_mask]] = features[component_mask] @ coefficients.T
        return np.clip(means, 0, 1) if self.is_bounded else means

    def predict_components(self, covariates: Table) -> np.ndarray:
        """Each row's most probable mixture component, from 0 to `settings.n_components` - 1."""
        components = np.empty(covariates.row_count, dtype=np.intp)
        for row_indices, _, labels in iterate_blocks(
            covariates, self.encoder, self.basis, self.mixture
        ):
            components[row_indices] = labels
        return components


def iterate_blocks(
    covariates: Table, encoder: FeatureEncoder, basis: SahrBasis, mixture: Mixture
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the row indices, features and component labels of each block, to bound memory."""
    for start in range(0, covariates.row_count, _BLOCK_ROW_COUNT):
        row_indices = np.arange(start, min(start + _BLOCK_ROW_COUNT, covariates.row_count))
        features = basis.compute_features(
            encoder.encode(covariates.take(row_indices)).astype(float)
        )
        yield row_indices, features, mixture.predict_labels(basis.get_kernel_features(features))
