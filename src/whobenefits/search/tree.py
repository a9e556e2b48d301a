"""Growing several regression trees at once, one depth level at a time.

An *entry* is one row in one tree. All nodes of one depth, in the full tree and in every
cross-validation tree, are searched by the same few array operations, so the interpreter overhead is
per level and not per node.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from whobenefits.io.columns import Column
from whobenefits.parallel import map_jobs
from whobenefits.rules.thresholds import choose_round_thresholds

MAX_EXACT_ROWS = 20_000  # up to this count, every distinct value is a candidate threshold
_BIN_COUNT = 256
_MAX_DEPTH = 30
_HIGH_CARDINALITY = 32
_MAX_LABELS = 2048  # rarer labels share a code, which bounds memory on identifier columns
_BLOCK_SIZE = 100_000  # values scanned at a time, to stay in the processor's cache
_MIN_PARALLEL_ENTRIES = 50_000
TIE_TOLERANCE = (
    1e-10  # sums of squares this close, relative to their total, differ only by rounding
)


@dataclass(frozen=True, eq=False)
class Feature:
    """A column encoded as integers.

    For numbers, `values` is each code's value (its bin's upper edge, if `binned`), and NaN for
    missing. A column with missing values gives two features, which order them last and first, so
    that a threshold can send them to either child. For categories, `values` lists the codes, and
    missing is an additional label.
    """

    column: Column
    codes: np.ndarray
    values: np.ndarray
    is_binned: bool = False

    @property
    def is_categorical(self) -> bool:
        return self.column.kind == "category"


@dataclass(eq=False)
class GrowingNode:
    """A mutable node, used for growing and pruning. `risk` is its weighted sum of squares."""

    row_count: int
    mean: float
    risk: float
    children: tuple[GrowingNode, ...] = ()
    feature: int = -1
    adjacent_codes: tuple[int, int] = (0, 0)  # for numbers, the codes around the threshold
    child_of_code: np.ndarray | None = None  # for categories, each code's child, or -1 if absent
    complexity: float = 0.0  # the cost per split at which this split is pruned


@dataclass(frozen=True, eq=False)
class _Level:
    """The entries in the open nodes of one depth. `residual` is weighted and sums to 0 by node."""

    row_indices: np.ndarray
    node_indices: np.ndarray
    weight: np.ndarray | None
    residual: np.ndarray
    counts: np.ndarray
    totals: np.ndarray
    risks: np.ndarray
    min_leaf: int


def encode_features(columns: Iterable[Column]) -> list[Feature]:
    """Encode the non-constant columns. Their order is kept, and breaks ties between splits."""
    encoded = map_jobs(_encode_column, columns)
    return [feature for features in encoded for feature in features if len(feature.values) > 1]


def _encode_column(column: Column) -> list[Feature]:
    if column.kind == "category":
        counts = np.bincount(column.values + 1)
        most_frequent = np.argsort(-counts, kind="stable")[:_MAX_LABELS]
        kept = np.sort(most_frequent[counts[most_frequent] > 0])
        lookup = np.full(len(counts), len(kept))
        lookup[kept] = np.arange(len(kept))
        codes = lookup[column.values + 1]
        return [Feature(column, _downcast_codes(codes), np.arange(codes.max() + 1))]

    missing = column.missing
    sorted_values = np.sort(column.values)[: len(missing) - missing.sum()]
    values = sorted_values[
        np.r_[True, sorted_values[1:] != sorted_values[:-1]][: len(sorted_values)]
    ]
    is_binned = len(missing) > MAX_EXACT_ROWS and len(values) > _BIN_COUNT
    if is_binned:
        quantiles = np.unique(
            sorted_values[np.linspace(0, len(sorted_values) - 1, _BIN_COUNT + 1).astype(int)]
        )
        edges = choose_round_thresholds(quantiles[:-1], quantiles[1:], column.kind == "date")
        values = np.r_[edges, sorted_values[-1]]
    codes = np.searchsorted(values, column.values)  # NaN sorts after the last value
    if not missing.any():
        return [Feature(column, _downcast_codes(codes), values, is_binned)]
    return [
        Feature(column, _downcast_codes(codes), np.r_[values, np.nan], is_binned),
        Feature(
            column,
            _downcast_codes(np.where(missing, 0, codes + 1)),
            np.r_[np.nan, values],
            is_binned,
        ),
    ]


def _downcast_codes(codes: np.ndarray) -> np.ndarray:
    return codes.astype(np.min_scalar_type(codes.max()))


def grow_trees(
    features: list[Feature],
    outcome: np.ndarray,
    weights: np.ndarray | None,
    samples: list[np.ndarray],
    costs: np.ndarray,
    min_split: int,
    min_leaf: int,
) -> list[GrowingNode]:
    """Grow one tree per sample, omitting the splits that pruning is certain to remove.

    Args:
        features: The encoded columns.
        outcome: The outcome of each row.
        weights: The weight of each row, or None for equal weights.
        samples: The row indices of each tree.
        costs: The cost per split of each tree.
        min_split: Minimum row count of a node that is split.
        min_leaf: Minimum row count of a leaf.

    Returns:
        The root of each tree.
    """
    codes = np.array([feature.codes for feature in features])
    row_indices = np.concatenate(samples)
    node_indices = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
    max_gains = np.full(len(samples), np.inf)
    weak_split_counts = np.zeros(len(samples), dtype=int)
    roots: list[GrowingNode] = []
    parents: list[GrowingNode] = []

    for depth in range(_MAX_DEPTH + 1):
        weight = None if weights is None else weights[row_indices]
        counts = np.bincount(node_indices)
        totals = counts.astype(float) if weight is None else np.bincount(node_indices, weight)
        y = outcome[row_indices]
        means = np.bincount(node_indices, y if weight is None else y * weight) / totals
        y -= means[node_indices]
        residual = y if weight is None else y * weight
        risks = np.bincount(node_indices, residual * y)
        nodes = list(map(GrowingNode, counts.tolist(), means.tolist(), risks.tolist(), strict=True))
        roots = roots or nodes
        for position, parent in enumerate(parents):
            parent.children = (nodes[2 * position], nodes[2 * position + 1])

        # A split survives pruning only if each ancestor's sum of squares exceeds the cost of the
        # splits on the path to it.
        max_gains = np.minimum(max_gains, risks)
        is_open = (
            (counts >= min_split)
            & (max_gains > costs)
            & (risks > TIE_TOLERANCE**2)
            & (weak_split_counts < 2)
        )
        if depth == _MAX_DEPTH or not features or not is_open.any():
            break
        entry_indices, node_indices = _select_entries(node_indices, is_open)
        level = _Level(
            row_indices[entry_indices],
            node_indices,
            None if weight is None else weight[entry_indices],
            residual[entry_indices],
            counts[is_open],
            totals[is_open],
            risks[is_open],
            min_leaf,
        )
        open_indices = np.flatnonzero(is_open)
        gains, right_mask = _split_nodes(
            features, codes, level, [nodes[index] for index in open_indices]
        )
        is_split = gains > 0
        if not is_split.any():
            break
        entry_indices, node_indices = _select_entries(node_indices, is_split)
        row_indices, node_indices = (
            level.row_indices[entry_indices],
            2 * node_indices + right_mask[entry_indices],
        )
        parents = [nodes[index] for index in open_indices[is_split]]
        parent_indices = np.repeat(open_indices[is_split], 2)
        costs, max_gains, weak_split_counts = (
            costs[parent_indices],
            (max_gains - costs)[parent_indices],
            weak_split_counts[parent_indices],
        )
        if len(outcome) > MAX_EXACT_ROWS:
            # In a large sample, gains from noise are far below the cost but take most of the run
            # time, so a node is closed after two such splits in a row.
            weak_split_counts = np.where(
                np.repeat(gains[is_split], 2) < costs / 20, weak_split_counts + 1, 0
            )
    return roots


def _select_entries(
    node_indices: np.ndarray, node_mask: np.ndarray
) -> tuple[np.ndarray | slice, np.ndarray]:
    """The entries in the nodes of `node_mask`, and their renumbered node indices."""
    if node_mask.all():
        return slice(None), node_indices
    entry_indices = np.flatnonzero(node_mask[node_indices])
    return entry_indices, (np.cumsum(node_mask) - 1)[node_indices[entry_indices]]


def _split_nodes(
    features: list[Feature], codes: np.ndarray, level: _Level, nodes: list[GrowingNode]
) -> tuple[np.ndarray, np.ndarray]:
    """Record each node's best split. Returns their gains (0 for none) and each entry's child."""
    scan = _SortedScan.from_level(level)
    tolerance = TIE_TOLERANCE * level.risks
    gains = _compute_best_gains(features, codes, level, scan)
    best = gains.max(axis=0)
    best_feature = np.argmax(gains >= best - tolerance, axis=0)

    # The threshold is located only for the best feature of each node.
    entry_codes = (
        codes.ravel()
        .take((best_feature * codes.shape[1])[level.node_indices] + level.row_indices)
        .astype(np.int64)
    )
    ranks = {}
    for index in set(best_feature.tolist()):
        if features[index].is_categorical:
            sums = _compute_histograms(codes[[index]], len(features[index].values), level)
            rank = np.argsort(_sort_labels_by_mean(*sums)[0], axis=-1)
            ranks[index] = np.where(sums[0][0] > 0, rank, -1)
            entry_indices = np.flatnonzero((best_feature == index)[level.node_indices])
            entry_codes[entry_indices] = rank[
                level.node_indices[entry_indices], entry_codes[entry_indices]
            ]
    (split_gains,), (sorted_keys,) = scan.compute_gains(entry_codes[None], level)
    min_gain = np.maximum.reduceat(split_gains, scan.starts) - tolerance
    near_best = np.flatnonzero(split_gains >= np.repeat(min_gain, level.counts))
    split_positions = near_best[np.searchsorted(near_best, scan.starts)]
    lows, highs = (
        sorted_keys[sorted_positions] & scan.code_mask
        for sorted_positions in (split_positions, split_positions + 1)
    )

    for position, (node, index, low, high) in enumerate(
        zip(nodes, best_feature.tolist(), lows.tolist(), highs.tolist(), strict=True)
    ):
        node.feature, node.adjacent_codes = index, (low, high)
        if index in ranks:
            rank = ranks[index][position]
            node.child_of_code = np.where(rank < 0, -1, rank > low)
    return np.where((best > tolerance) & (min_gain > 0), best, 0), entry_codes > lows[
        level.node_indices
    ]


def _compute_best_gains(
    features: list[Feature], codes: np.ndarray, level: _Level, scan: _SortedScan
) -> np.ndarray:
    """The largest reduction in the sum of squares, as an array [feature, node]."""
    entry_count, node_count = len(level.row_indices), len(level.counts)
    sizes = [len(feature.values) for feature in features]

    def choose_method(index: int) -> tuple[str, int]:
        # Both methods test the same splits. Histograms are faster if their bins are well filled.
        width = sizes[index].bit_length() // 2
        if features[index].is_categorical:
            return "many labels" if sizes[index] > _HIGH_CARDINALITY else "labels", width
        return ("histogram", width) if 4 * sizes[index] * node_count < entry_count else ("sort", 0)

    blocks = []
    block_size = max(1, _BLOCK_SIZE // entry_count)
    for (method, _), group in groupby(
        sorted(range(len(features)), key=choose_method), key=choose_method
    ):
        feature_indices = list(group)
        blocks += [
            (method, feature_indices[start : start + block_size])
            for start in range(0, len(feature_indices), block_size)
        ]

    gains = np.empty((len(features), node_count))

    def scan_block(block: tuple[str, list[int]]) -> None:
        method, feature_indices = block
        if method == "sort":
            split_gains, _ = scan.compute_gains(
                codes[feature_indices].take(level.row_indices, axis=1), level
            )
            gains[feature_indices] = np.maximum.reduceat(split_gains, scan.starts, axis=1)
            return
        sums = _compute_histograms(
            codes[feature_indices], max(sizes[index] for index in feature_indices), level
        )
        if method == "histogram":
            gains[feature_indices] = _compute_histogram_gains(*sums, level)
            return
        order = _sort_labels_by_mean(*sums)
        counts, totals, residuals = (np.take_along_axis(part, order, -1) for part in sums)
        gains[feature_indices] = _compute_histogram_gains(counts, totals, residuals, level)
        if method == "many labels":
            gains[feature_indices] *= _compute_signal_share(*sums, level)

    if entry_count > _MIN_PARALLEL_ENTRIES:
        map_jobs(scan_block, blocks)
    else:
        for block in blocks:
            scan_block(block)
    return gains


@dataclass(frozen=True, eq=False)
class _SortedScan:
    """Evaluates every split by sorting keys that pack (node, code, entry) into one integer."""

    keys: np.ndarray
    entry_bits: int
    code_mask: int
    starts: np.ndarray
    factors: np.ndarray  # by sorted position, for equal weights; 0 excludes a split

    @staticmethod
    def from_level(level: _Level) -> _SortedScan:
        entry_count = len(level.row_indices)
        entry_bits = entry_count.bit_length()
        code_bits = 63 - entry_bits - len(level.counts).bit_length()
        keys = level.node_indices << (code_bits + entry_bits) | np.arange(entry_count)
        starts = np.cumsum(level.counts) - level.counts
        left = np.arange(1.0, entry_count + 1) - np.repeat(starts, level.counts)
        total = np.repeat(level.counts, level.counts)
        factors = _compute_gain_factors(
            left, total, np.minimum(left, total - left) >= level.min_leaf
        )
        return _SortedScan(keys, entry_bits, (1 << code_bits) - 1, starts, factors)

    def compute_gains(self, codes: np.ndarray, level: _Level) -> tuple[np.ndarray, np.ndarray]:
        """The gain of a split after each sorted position, and the (node, code) key there."""
        keys = np.left_shift(codes, self.entry_bits, dtype=np.int64)
        keys |= self.keys
        keys.sort(axis=1)
        order = keys & ((1 << self.entry_bits) - 1)
        keys >>= self.entry_bits
        # Residuals sum to zero in each node, so one cumulative sum serves all nodes.
        gains = level.residual.take(order)
        np.cumsum(gains, axis=1, out=gains)
        gains *= gains
        if level.weight is None:
            gains *= self.factors
        else:
            before = np.repeat(np.cumsum(level.totals) - level.totals, level.counts)
            left = np.cumsum(level.weight.take(order), axis=1) - before
            gains *= _compute_gain_factors(
                left, np.repeat(level.totals, level.counts), self.factors > 0
            )
        gains[:, :-1] *= keys[:, :-1] != keys[:, 1:]
        return gains, keys


def _compute_gain_factors(left: np.ndarray, total: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The factor that converts the squared residual sum of a left child into the split's gain."""
    product = left * (total - left)
    allowed = allowed & (product > TIE_TOLERANCE * total**2 / 1e3)
    return np.divide(total, product, out=np.zeros(product.shape), where=allowed)


def _compute_histograms(
    codes: np.ndarray, code_count: int, level: _Level
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Row counts, weight sums and residual sums, each as an array [feature, node, code]."""
    cell_count = len(level.counts) * code_count
    counts, totals, sums = np.empty((3, len(codes), cell_count))
    offsets = level.node_indices * code_count
    for index, feature_codes in enumerate(codes):
        cell = offsets + feature_codes.take(level.row_indices)
        counts[index] = np.bincount(cell, minlength=cell_count)
        totals[index] = (
            counts[index] if level.weight is None else np.bincount(cell, level.weight, cell_count)
        )
        sums[index] = np.bincount(cell, level.residual, cell_count)
    shape = (len(codes), -1, code_count)
    return counts.reshape(shape), totals.reshape(shape), sums.reshape(shape)


def _compute_histogram_gains(
    counts: np.ndarray, totals: np.ndarray, sums: np.ndarray, level: _Level
) -> np.ndarray:
    left = counts.cumsum(axis=-1)
    allowed = np.minimum(left, level.counts[:, None] - left) >= level.min_leaf
    factors = _compute_gain_factors(totals.cumsum(axis=-1), level.totals[:, None], allowed)
    return (sums.cumsum(axis=-1) ** 2 * factors).max(axis=-1)


def _sort_labels_by_mean(counts: np.ndarray, totals: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The label order by mean outcome. The best split of the labels is a prefix of it."""
    means = np.divide(sums, totals, out=np.full(sums.shape, np.inf), where=counts > 0)
    return np.argsort(means.round(10), axis=-1, kind="stable")


def _compute_signal_share(
    counts: np.ndarray, totals: np.ndarray, sums: np.ndarray, level: _Level
) -> np.ndarray:
    """The share of the between-label sum of squares in excess of noise; 0 unless significant.

    Without it, a column with hundreds of labels would overfit and be chosen at every split, and
    cross-validation would then prune the true splits too.
    """
    degrees_of_freedom = np.maximum((counts > 0).sum(axis=-1) - 1, 1)
    between = np.divide(sums**2, totals, out=np.zeros(sums.shape), where=counts > 0).sum(axis=-1)
    null_mean = degrees_of_freedom * level.risks / (level.counts - 1)
    if level.weight is not None:
        null_mean *= (
            level.counts * np.bincount(level.node_indices, level.weight**2) / level.totals**2
        )
    is_significant = between > null_mean * (
        1 + 4 * np.sqrt(2 / degrees_of_freedom)
    )  # four standard deviations
    return np.divide(
        between - null_mean, between, out=np.zeros(between.shape), where=is_significant
    )


def compute_right_mask(node: GrowingNode, feature: Feature, row_indices: np.ndarray) -> np.ndarray:
    """The mask of `row_indices` that go to the right child. They need not be training rows."""
    codes = feature.codes[row_indices]
    if node.child_of_code is not None:
        is_right_larger = node.children[1].row_count > node.children[0].row_count
        return np.where(node.child_of_code < 0, is_right_larger, node.child_of_code > 0)[codes]
    low, high = node.adjacent_codes
    midpoint = feature.values[low] / 2 + feature.values[high] / 2
    if feature.is_binned or np.isnan(midpoint):
        return codes >= high if np.isnan(feature.values[high]) else codes > low
    return codes > low + np.searchsorted(feature.values[low + 1 : high], midpoint)
