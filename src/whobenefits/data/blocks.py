"""Each arm's share of each randomisation block, counted over the whole table.

Shares are never estimated from a sample: their inverses would be biased upwards as weights for
the unsampled rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from whobenefits.data.hashing import hash_column
from whobenefits.data.spec import StudySpec
from whobenefits.data.study import encode_study
from whobenefits.io.columns import Table
from whobenefits.notices import InputError

# In blocks of at most this many units, errors are negatively correlated, and the variance is only
# correct if it is clustered by block (de Chaisemartin and Ramirez-Cuellar).
_MAX_SMALL_BLOCK_SIZE = 8
_MIN_BLOCKS_TO_CLUSTER = 20


@dataclass(frozen=True, eq=False)
class BlockCounts:
    keys: np.ndarray
    counts: np.ndarray  # [block, (each arm's row count, then each arm's total weight)]
    memberships: np.ndarray  # [pair, 2]: the distinct (cluster key, block key) pairs


def count_blocks(spec: StudySpec, chunk: Table, first_row: int) -> BlockCounts:
    """Count the arms in each block of `chunk`, which starts at index `first_row` of the source."""
    row_indices = first_row + np.arange(chunk.row_count)
    study, _ = encode_study(chunk, replace(spec, covariates=()), row_indices)
    keys = hash_column(study.covariates[str(spec.options.blocks)])
    pairs = np.column_stack([study.unit_keys, keys])
    counts = np.hstack([study.treatment_basis, study.treatment_basis * study.weights[:, None]])
    return _sum_by_block(keys, counts, pairs if spec.cluster_column else pairs[:0])


def add_block_shares(
    spec: StudySpec, chunk_counts: Iterable[BlockCounts]
) -> tuple[StudySpec, list[str]]:
    """A copy of `spec` with the arm shares of each block that has every arm, and any notes."""
    name = spec.options.blocks
    fields = zip(
        *((chunk.keys, chunk.counts, chunk.memberships) for chunk in chunk_counts), strict=True
    )
    blocks = _sum_by_block(*(np.concatenate(field) for field in fields))
    row_counts, weight_totals = np.hsplit(blocks.counts, 2)
    is_complete = (row_counts > 0).all(axis=1)
    if not is_complete.any():
        raise InputError(
            f'No block of "{name}" contains every arm, so arms cannot be compared within '
            "blocks. If clusters were randomised, pass the column as cluster=."
        )
    cluster_count = len(np.unique(blocks.memberships[:, 0]))
    is_nested = cluster_count == len(blocks.memberships)
    is_small = (cluster_count or row_counts.sum()) <= _MAX_SMALL_BLOCK_SIZE * len(blocks.keys)
    # Weights correct for outcome-dependent sampling, but are mostly noise in a small block.
    counts = (row_counts if is_small else weight_totals)[is_complete]
    shares = counts / counts.sum(axis=1, keepdims=True)
    spec = replace(spec, block_keys=blocks.keys[is_complete], arm_shares=shares)
    if not (is_nested and is_small and len(counts) >= _MIN_BLOCKS_TO_CLUSTER):
        return spec, []
    note = (
        f'The blocks of "{name}" are small, so each is treated as a cluster in the split, the '
        "folds and the standard errors."
    )
    return replace(spec, cluster_column=name), [note]


def _sum_by_block(keys: np.ndarray, counts: np.ndarray, pairs: np.ndarray) -> BlockCounts:
    distinct, block_indices = np.unique(keys, return_inverse=True)
    sums = np.column_stack([np.bincount(block_indices, arm, len(distinct)) for arm in counts.T])
    pairs = pairs[np.lexsort(pairs.T)]
    is_first = np.ones(len(pairs), dtype=bool)
    is_first[1:] = (pairs[1:] != pairs[:-1]).any(axis=1)
    return BlockCounts(distinct, sums, pairs[is_first])
