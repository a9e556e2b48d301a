"""Maximum mean discrepancy between the arms, in one pass over the rows and with no n-by-n matrix.

With d standardised features the kernels are x.y, exp(-|x - y|^2 / d) and (x.y / d + 1)^2.
Every row is used: a subsample would add noise of its own, which looks like imbalance.
"""

from collections.abc import Iterator

import numpy as np

from whobenefits.io.columns import Table
from whobenefits.learners.encoder import FeatureEncoder, fit_encoder
from whobenefits.records.balance import MMD

# The error of the random features is relative, a few per cent, whatever the number of rows.
_MAX_FREQUENCIES = 256
_MIN_FREQUENCIES = 64
_FOURIER_CELL_BUDGET = 2_000_000
_MAX_ENCODED_CELLS = 4_000_000
_BLOCK_ROW_COUNT = 1024


def measure_mmd(covariates: Table, contrasts: np.ndarray, seed: int = 0) -> list[MMD]:
    """One MMD for each row of `contrasts`: weights that sum to 1 in one arm and -1 in the other."""
    encoder = fit_encoder(covariates)
    feature_count = len(encoder.features)
    if feature_count == 0:
        return [MMD(0.0, 0.0, 0.0)] * len(contrasts)
    frequency_count = int(
        np.clip(_FOURIER_CELL_BUDGET // covariates.row_count, _MIN_FREQUENCIES, _MAX_FREQUENCIES)
    )
    frequencies = np.random.default_rng(seed).standard_normal(
        (feature_count, frequency_count), dtype=np.float32
    )
    frequencies *= np.sqrt(2 / feature_count)
    # The polynomial kernel needs the norm of the difference in second moments. If that matrix is
    # large, its product with the frequencies has the same norm up to a known factor.
    uses_sketch = feature_count > frequency_count

    means = np.zeros((len(contrasts), feature_count))
    fourier_means = np.zeros((len(contrasts), frequency_count), dtype=complex)
    moments = np.zeros((len(contrasts), feature_count, min(feature_count, frequency_count)))
    for block, weights in _iterate_blocks(encoder, covariates, contrasts.astype(np.float32)):
        phases = block @ frequencies
        means += weights @ block
        fourier_means += weights @ np.cos(phases) + 1j * (weights @ np.sin(phases))
        for moment, weight in zip(moments, weights, strict=True):
            moment += block.T @ (weight[:, None] * (phases if uses_sketch else block))

    first_moment_distance = np.square(means).sum(axis=1)
    second_moment_distance = np.square(moments).sum(axis=(1, 2)) * (
        feature_count / (2 * frequency_count) if uses_sketch else 1
    )
    return [
        MMD(
            linear=float(np.sqrt(first_moment_distance[index])),
            rbf=_compute_rbf_mmd(
                fourier_means[index],
                means[index] @ frequencies,
                2 * first_moment_distance[index] / feature_count,
            ),
            polynomial=float(
                np.sqrt(
                    2 * first_moment_distance[index] / feature_count
                    + second_moment_distance[index] / feature_count**2
                )
            ),
        )
        for index in range(len(contrasts))
    ]


def _iterate_blocks(
    encoder: FeatureEncoder, table: Table, contrasts: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    step = max(_MAX_ENCODED_CELLS // len(encoder.features), _BLOCK_ROW_COUNT)
    for start in range(0, table.row_count, step):
        row_indices = np.arange(start, min(start + step, table.row_count))
        matrix = encoder.encode(
            table if len(row_indices) == table.row_count else table.take(row_indices)
        )
        for offset in range(0, len(row_indices), _BLOCK_ROW_COUNT):
            block = matrix[offset : offset + _BLOCK_ROW_COUNT]
            yield block, contrasts[:, start + offset : start + offset + len(block)]


def _compute_rbf_mmd(
    fourier_means: np.ndarray, shifts: np.ndarray, mean_square_shift: float
) -> float:
    """The squared MMD is the mean power of `fourier_means` over Gaussian frequencies.

    Most of its sampling error comes from how the drawn frequencies align with the difference in
    means. The expectation of that part is known, so it serves as a control variate.
    """
    power, control_variate = np.abs(fourier_means) ** 2, shifts**2
    control_variance = control_variate.var()
    slope = (
        np.mean(power * (control_variate - control_variate.mean())) / control_variance
        if control_variance > 0
        else 0.0
    )
    return float(
        np.sqrt(max(power.mean() - slope * (control_variate.mean() - mean_square_shift), 0.0))
    )
