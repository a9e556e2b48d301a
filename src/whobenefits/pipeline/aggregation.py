"""The one pass over every row of a table, in memory or not, that computes the requested moments."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from whobenefits.analyses.aggregation import (
    AggregationRequest,
    AggregationResult,
    aggregate_rows,
    merge_results,
)
from whobenefits.analyses.fitted_study import FittedStudy
from whobenefits.data.loading import LoadedStudy
from whobenefits.data.sample_ratio import check_sample_ratio
from whobenefits.data.split import draw_holdout_mask
from whobenefits.data.study import NO_OUTCOME, StudyData
from whobenefits.designs.nuisance import NuisanceModels
from whobenefits.parallel import map_jobs

_BATCH_ROWS = 50_000


def aggregate_table(
    loaded: LoadedStudy,
    fitted: FittedStudy,
    requests: Sequence[AggregationRequest],
    holdout_share: float | None,
) -> AggregationResult:
    """`holdout_share` applies to the rows outside the sample; None holds out all of them."""
    spec, row_count = fitted.study.spec, fitted.study.row_count

    def aggregate_batch(start: int) -> AggregationResult:
        indices = np.arange(start, min(start + _BATCH_ROWS, row_count))
        batch = fitted.take(indices)
        return aggregate_rows(batch.study, batch.predictions, batch.holdout_mask, requests, indices)

    batches = map_jobs(aggregate_batch, range(0, row_count, _BATCH_ROWS))
    parts, excluded_counts = [merge_results(batches, loaded.excluded_counts)], Counter[str]()
    function = partial(_aggregate_chunk, fitted.nuisance, requests, holdout_share)
    for part, chunk_excluded_counts in loaded.map_unsampled_chunks(spec, function):
        parts += [part] if part else []
        excluded_counts += chunk_excluded_counts
        # Moments by cluster keep growing, so merging after every chunk would take quadratic time.
        if sum(each.entry_count for each in parts) > 3 * parts[0].entry_count:
            parts = [merge_results(parts, Counter())]
    result = merge_results(parts, excluded_counts)
    # Sums over chunks ignore clusters that span them, and dropped outcomes are a known loss.
    has_attrition = spec.options.missing_outcomes == "drop" and result.excluded_counts[NO_OUTCOME]
    if loaded.is_sampled and not spec.cluster_column and not has_attrition:
        check_sample_ratio(spec, result.assignments)
    return result


def _aggregate_chunk(
    nuisance: NuisanceModels,
    requests: Sequence[AggregationRequest],
    holdout_share: float | None,
    chunk: StudyData,
) -> AggregationResult | None:
    if chunk.row_count == 0:
        return None
    holdout_mask = np.ones(chunk.row_count, dtype=bool)
    if holdout_share is not None:
        holdout_mask = draw_holdout_mask(chunk, holdout_share)
    return aggregate_rows(chunk, nuisance.predict(chunk), holdout_mask, requests)
