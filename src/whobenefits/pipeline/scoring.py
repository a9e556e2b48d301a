"""Scoring of a new table for `apply`, chunk by chunk, locally or on cluster workers."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from whobenefits.designs.prediction import Predictor
from whobenefits.io.columns import MIN_ROWS_TO_NAME, Table
from whobenefits.io.drift import check_drift
from whobenefits.io.schema import ColumnSchema, Schema
from whobenefits.io.write import append_columns
from whobenefits.records.policy import Policy
from whobenefits.rules.rule import Rule

# The new columns of each chunk, so that counting does not repeat the prediction.
_output_cache: WeakKeyDictionary[Table, dict[str, np.ndarray]] = WeakKeyDictionary()


@dataclass(frozen=True)
class ScoringCounts:
    """Row counts of one chunk, or the sum over several."""

    members: Counter[str]  # rows that match the rule, by output column
    unsupported: Counter[str]  # rows with no predicted effect, by output column
    missing_values: Counter[str]  # by input column
    unseen_labels: Counter[str]  # rows with a label that the study lacks, by input column
    unseen_examples: dict[str, str]  # one such label, by input column
    absent_labels: frozenset[tuple[str, str]]  # (column, label) that a rule names and no row has

    def __add__(self, other: ScoringCounts) -> ScoringCounts:
        return ScoringCounts(
            self.members + other.members,
            self.unsupported + other.unsupported,
            self.missing_values + other.missing_values,
            self.unseen_labels + other.unseen_labels,
            other.unseen_examples | self.unseen_examples,
            self.absent_labels & other.absent_labels,
        )


@dataclass(frozen=True)
class ScoredTable:
    row_count: int
    notes: tuple[str, ...]
    counts: ScoringCounts


@dataclass(frozen=True, eq=False)
class RowScorer:
    """Computes the membership, assigned-arm and predicted-effect columns of a chunk."""

    rules: dict[str, Rule]  # by output column
    policies: dict[str, Policy]  # by output column; their rules are among `rules`
    predictor: Predictor | None
    allow_drift: bool
    effect_columns: tuple[str, ...]  # the output column of each treated arm

    @cached_property
    def _combined_rule(self) -> Rule:
        return Rule(unless=tuple(self.rules.values()))

    @cached_property
    def _study_schemas(self) -> dict[str, ColumnSchema]:
        return self._combined_rule.collect_schemas() | (
            self.predictor.schema.by_name if self.predictor else {}
        )

    @property
    def input_columns(self) -> list[str]:
        model_columns = self.predictor.schema.names if self.predictor else ()
        return list(dict.fromkeys([*self._combined_rule.columns, *model_columns]))

    @property
    def schema(self) -> Schema:
        schemas = self._combined_rule.build_schema().by_name | self._study_schemas
        return Schema(tuple(schemas[name] for name in self.input_columns if name in schemas))

    def score_chunk(self, chunk: Table) -> dict[str, np.ndarray]:
        if chunk not in _output_cache:
            if not self.allow_drift:
                check_drift(chunk, self.schema)
            outputs = {name: rule.mask(chunk) for name, rule in self.rules.items()}
            outputs |= {name: policy.assign(chunk) for name, policy in self.policies.items()}
            if self.predictor is not None:
                effects = self.predictor.predict_effects(chunk)
                effects[~self.predictor.predict_support(chunk)] = np.nan
                outputs.update(zip(self.effect_columns, effects.T, strict=True))
            _output_cache[chunk] = outputs
        return _output_cache[chunk]

    def count_rows(self, chunk: Table) -> ScoringCounts:
        outputs = self.score_chunk(chunk)
        unseen, examples = Counter[str](), {}
        for column in chunk:
            # The reader gives unseen labels the codes after those of the study.
            schema = self._study_schemas.get(column.name)
            label_count = 0 if schema is None else len(schema.labels)
            if label_count and len(new_codes := column.values[column.values >= label_count]):
                unseen[column.name] = len(new_codes)
                if (counts := np.bincount(new_codes)).max() >= MIN_ROWS_TO_NAME:
                    examples[column.name] = column.labels[counts.argmax()]
        parsed_rules = [rule for rule in self.rules.values() if not rule.collect_schemas()]
        return ScoringCounts(
            Counter({name: np.count_nonzero(outputs[name]) for name in self.rules}),
            Counter(
                {name: np.count_nonzero(np.isnan(outputs[name])) for name in self.effect_columns}
            ),
            Counter({column.name: np.count_nonzero(column.missing) for column in chunk}),
            unseen,
            examples,
            frozenset(pair for rule in parsed_rules for pair in rule.unknown_labels(chunk)),
        )


def write_scored_table(source: Any, output_path: str, scorer: RowScorer) -> ScoredTable:
    """Write the rows of the open `source` to `output_path`, with the columns of `scorer` added."""
    written = append_columns(
        source,
        output_path,
        scorer.score_chunk,
        scorer.input_columns,
        scorer.schema,
        summarize_chunk=scorer.count_rows,
    )
    first_counts, *other_counts = written.chunk_results
    return ScoredTable(written.row_count, written.notes, sum(other_counts, start=first_counts))
