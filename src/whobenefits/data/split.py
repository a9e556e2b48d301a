"""The split of a study into discovery rows and held-out rows. No outcome value is used."""

from dataclasses import dataclass

import numpy as np

from whobenefits.data import hashing
from whobenefits.data.loading import LoadedStudy
from whobenefits.data.study import StudyData
from whobenefits.notices import InputError

DEFAULT_HOLDOUT = 0.5
# If only a sample is in memory, up to this share of it is for discovery. All other rows of the
# table are held out.
_MAX_SAMPLE_DISCOVERY_SHARE = 0.8


@dataclass(frozen=True, eq=False)
class HoldoutSplit:
    holdout_mask: np.ndarray  # of the rows in memory
    holdout_ratio: float  # held-out rows per discovery row, in the whole table
    unsampled_holdout_share: float  # the held-out share of the units that are not in memory


def split_study(loaded: LoadedStudy) -> HoldoutSplit:
    """Choose the held-out rows.

    Raises:
        InputError: If either partition has too few rows or clusters in an arm.
    """
    study, options = loaded.study, loaded.study.spec.options
    share = DEFAULT_HOLDOUT if isinstance(options.holdout, str | None) else float(options.holdout)
    unsampled_holdout_share = share
    if study.user_holdout_mask is not None or (loaded.is_sampled and study.spec.cluster_column):
        holdout_mask = draw_holdout_mask(study, share)
    elif loaded.is_sampled:
        discovery_share = min((1 - share) / loaded.sampled_share, _MAX_SAMPLE_DISCOVERY_SHARE)
        holdout_mask, unsampled_holdout_share = draw_holdout_mask(study, 1 - discovery_share), 1.0
    else:
        uniforms = hashing.draw_stratified_uniform(
            study.unit_keys, study.strata, options.seed, hashing.HOLDOUT_STREAM
        )
        holdout_mask = uniforms < share
    _check_partition_sizes(study, holdout_mask)
    unsampled_count = study.row_count * (1 / loaded.sampled_share - 1)
    observed_share = 1.0 if unsampled_holdout_share == 1 else holdout_mask.mean()
    holdout_count = holdout_mask.sum() + unsampled_count * observed_share
    holdout_ratio = float(holdout_count / max(np.count_nonzero(~holdout_mask), 1))
    return HoldoutSplit(holdout_mask, holdout_ratio, unsampled_holdout_share)


def draw_holdout_mask(study: StudyData, share: float) -> np.ndarray:
    """The user's holdout column or, without one, a mask that holds out `share` of the units."""
    if study.user_holdout_mask is not None:
        return study.user_holdout_mask
    uniforms = hashing.hash_to_uniform(
        study.unit_keys, study.spec.options.seed, hashing.HOLDOUT_STREAM
    )
    return uniforms < share


def _check_partition_sizes(study: StudyData, holdout_mask: np.ndarray) -> None:
    spec = study.spec
    min_count, unit_name = (
        (4, f'clusters of "{spec.cluster_column}"') if spec.cluster_column else (8, "rows")
    )
    for partition_mask, name in ((~holdout_mask, "discovery"), (holdout_mask, "held-out")):
        for arm, label in enumerate(spec.arms):
            row_mask = partition_mask & study.is_observed & (study.arm == arm)
            count = (
                len(np.unique(study.unit_keys[row_mask]))
                if spec.cluster_column
                else np.count_nonzero(row_mask)
            )
            if count < min_count:
                raise InputError(
                    f'Too few {unit_name}: the {name} partition has {count} with "{label}" in '
                    f'"{spec.options.treatment}" and an outcome, and needs at least {min_count}. '
                    "Change holdout=, or use evaluate or effect, which need no split."
                )
