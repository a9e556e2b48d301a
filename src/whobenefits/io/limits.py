"""Size limits and default missing-value markers."""

# Compared with `normalize_label` of a cell. "None" and "null" are omitted because they can be valid
# category labels.
MISSING_MARKERS = ("", ".", "na", "n/a", "nan", "#n/a", "#na", "<na>", "\\n")
# In a numeric or date column the additional markers cannot be labels.
NUMERIC_MISSING_MARKERS = (*MISSING_MARKERS, "null", "(null)", "nat", "n.a.")
MAX_COLUMNS = 10_000
MAX_LEVELS = 100_000
MAX_CELL_CHARACTERS = 100_000
