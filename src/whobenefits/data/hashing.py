"""Pseudorandom numbers that depend only on a row's key and the seed, not on its chunk."""

import hashlib
from collections.abc import Iterable

import numpy as np

from whobenefits.io.columns import Column, get_key_function

# Identifiers of independent random streams under one seed.
SAMPLE_STREAM = 1
HOLDOUT_STREAM = 2
FOLD_STREAM = 3
RESAMPLE_STREAM = 4
LEVEL_FOLD_STREAM = 5


def hash_column(column: Column) -> np.ndarray:
    """A 64-bit key for each row, the same for the same value in any chunk of a table."""
    if column.kind != "category":
        return (column.values + 0.0).view(np.uint64)
    get_key = get_key_function(column.labels)
    digests = b"".join(
        hashlib.blake2b(get_key(label).encode(errors="replace"), digest_size=8).digest()
        for label in (*column.labels, "")
    )
    return np.frombuffer(digests, dtype="<u8")[column.values]


def combine_keys(first_keys: np.ndarray, second_keys: np.ndarray) -> np.ndarray:
    """One 64-bit key for each ordered pair of keys."""
    return _mix_bits(_mix_bits(first_keys) ^ second_keys)


def hash_rows(columns: Iterable[Column], row_count: int) -> np.ndarray:
    """A 64-bit key for each row's values in `columns`."""
    hashes = np.zeros(row_count, dtype=np.uint64)
    for column in columns:
        hashes = _mix_bits(hashes ^ np.where(column.missing, np.uint64(1), hash_column(column)))
        if column.unpooled_values is not None:
            hashes = _mix_bits(hashes ^ column.unpooled_values.astype(np.uint64))
    return hashes


def hash_to_uniform(keys: np.ndarray, seed: int, stream: int) -> np.ndarray:
    """A uniform number in [0, 1) for each key. `stream` is one of this module's identifiers."""
    salt = _mix_bits(np.array([seed], dtype=np.uint64)) + np.uint64(stream)
    return (_mix_bits(keys.astype(np.uint64) ^ _mix_bits(salt)) >> np.uint64(11)) * 2.0**-53


def draw_stratified_uniform(
    keys: np.ndarray, strata: np.ndarray, seed: int, stream: int
) -> np.ndarray:
    """Like `hash_to_uniform`, but evenly spaced within each stratum.

    Any threshold therefore splits every stratum proportionally. Rows with the same key get the
    same number, from the stratum of their first row.
    """
    units, first_indices, unit_indices = np.unique(keys, return_index=True, return_inverse=True)
    draws, strata = hash_to_uniform(units, seed, stream), strata[first_indices]
    order = np.lexsort((draws, strata))
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    offsets = hash_to_uniform(units[order[starts]], seed + 1, stream)
    ranks = np.arange(len(units)) - np.repeat(starts - offsets, sizes)
    draws[order] = ranks / np.repeat(sizes, sizes)
    return draws[unit_indices]


def _mix_bits(keys: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
