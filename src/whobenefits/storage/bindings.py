"""Which class each struct of the current format stores, and under which attribute names."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from whobenefits.designs.dose_variance import DoseOverlapModel, TreatmentVarianceModel
from whobenefits.designs.level_adjustment import LevelOdds
from whobenefits.designs.overlap import OverlapBoundary, OverlapRegion
from whobenefits.designs.prediction import Predictor
from whobenefits.io.columns import ValueProfile
from whobenefits.io.schema import ColumnSchema, Schema
from whobenefits.learners.base_learners import BaseLearner
from whobenefits.learners.boosting import BoostedTrees
from whobenefits.learners.crossfit import AveragedModel
from whobenefits.learners.encoder import Feature, FeatureEncoder
from whobenefits.learners.ensemble import EnsembleFold, StackedEnsemble
from whobenefits.learners.nystroem import Nystroem
from whobenefits.learners.r_learner import StackedCate
from whobenefits.learners.ridge import Ridge
from whobenefits.learners.sahr.mixture import Mixture
from whobenefits.learners.sahr.model import SahrBasis, SahrModel
from whobenefits.learners.sahr.settings import SahrSettings
from whobenefits.learners.terms import TermFactor
from whobenefits.records.averages import ArmEffects, AverageEffect
from whobenefits.records.balance import (
    MMD,
    ArmBalance,
    Balance,
    BalanceStatistics,
    CovariateBalance,
    JointBalance,
    PropensityHistogram,
)
from whobenefits.records.diagnostics import (
    CovariateDifference,
    EffectModifier,
    Heterogeneity,
    SelectionFrequency,
    Stability,
)
from whobenefits.records.estimates import (
    ArmSummary,
    Confounder,
    Estimate,
    GroupEffect,
    Sensitivity,
    SurvivalCurves,
)
from whobenefits.records.policy import Assignment, Policy, PolicyPoint
from whobenefits.records.study import ArmRowCounts, OverlapViolation, RowCounts, StudyDescription
from whobenefits.records.subgroups import ArmChoice, ArmFindings, Component, Subgroup
from whobenefits.records.tree import Node, Subtree, Tree
from whobenefits.rules.conditions import Among, Missing, Range
from whobenefits.rules.provenance import Provenance, RowSketch
from whobenefits.rules.rule import Rule
from whobenefits.storage import format1, format2
from whobenefits.storage.omitted_model import OmittedModel


@dataclass(frozen=True)
class Binding:
    """A struct and the class that it stores.

    Attributes:
        renamed: The class's attribute for each key of the struct that has another name there.
    """

    struct: type[Struct]
    record: Any
    renamed: dict[str, str] = field(default_factory=dict)

    @property
    def attributes(self) -> dict[str, str]:
        """The class's attribute for every key of the struct."""
        return {key: self.renamed.get(key, key) for key in self.struct.__struct_fields__}


BINDINGS: tuple[Binding, ...] = (
    Binding(format2.ArmRowCounts, ArmRowCounts),
    Binding(format2.RowCounts, RowCounts),
    Binding(format1.Range, Range),
    Binding(format1.Among, Among),
    Binding(format1.Missing, Missing),
    Binding(format2.ValueProfile, ValueProfile),
    Binding(format2.ColumnSchema, ColumnSchema, {"has_stray_words": "has_invalid_text"}),
    Binding(
        format2.RowSketch,
        RowSketch,
        {
            "effective_cells": "effective_cell_count",
            "discovery_rows": "discovery_row_count",
            "table_rows": "table_row_count",
        },
    ),
    Binding(format2.Provenance, Provenance),
    Binding(format2.Rule, Rule, {"seen": "column_schemas"}),
    Binding(format2.OverlapViolation, OverlapViolation),
    Binding(format2.StudyDescription, StudyDescription),
    Binding(format1.Estimate, Estimate),
    Binding(format2.ArmSummary, ArmSummary),
    Binding(format1.Confounder, Confounder),
    Binding(format2.Sensitivity, Sensitivity),
    Binding(format2.GroupEffect, GroupEffect),
    Binding(format1.BalanceStatistics, BalanceStatistics),
    Binding(format2.CovariateBalance, CovariateBalance),
    Binding(format1.MMD, MMD),
    Binding(format1.JointBalance, JointBalance),
    Binding(format1.PropensityHistogram, PropensityHistogram),
    Binding(format2.Balance, Balance),
    Binding(format1.CovariateDifference, CovariateDifference),
    Binding(format1.SurvivalCurves, SurvivalCurves),
    Binding(format2.Subgroup, Subgroup),
    Binding(format1.EffectModifier, EffectModifier),
    Binding(format1.Heterogeneity, Heterogeneity),
    Binding(format1.PolicyPoint, PolicyPoint),
    Binding(format2.Assignment, Assignment),
    Binding(format2.Policy, Policy),
    Binding(format2.Node, Node),
    Binding(format1.Subtree, Subtree),
    Binding(format2.Tree, Tree),
    Binding(format2.Component, Component),
    Binding(format1.SelectionFrequency, SelectionFrequency),
    Binding(format2.Stability, Stability),
    Binding(format2.ArmFindings, ArmFindings),
    Binding(format2.ArmChoice, ArmChoice),
    Binding(format2.Schema, Schema),
    Binding(format2.Feature, Feature),
    Binding(format2.FeatureEncoder, FeatureEncoder),
    Binding(format1.Ridge, Ridge, {"ceiling": "max_linear_predictor"}),
    Binding(format1.TermFactor, TermFactor),
    Binding(format1.BaseLearner, BaseLearner, {"waves": "fourier_frequencies"}),
    Binding(
        format1.BoostedTrees, BoostedTrees, {"binary": "is_binary", "columns": "column_indices"}
    ),
    Binding(
        format1.EnsembleFold,
        EnsembleFold,
        {"features": "feature_indices", "members": "base_learners", "boosted": "boosted_trees"},
    ),
    Binding(
        format2.StackedEnsemble,
        StackedEnsemble,
        {
            "design": "encoder",
            "shares": "stacking_weights",
            "arm_positions": "arm_indices",
            "binary": "is_binary",
        },
    ),
    Binding(format1.Nystroem, Nystroem),
    Binding(format1.SahrBasis, SahrBasis),
    Binding(format1.Mixture, Mixture, {"shares": "weights"}),
    Binding(format1.SahrSettings, SahrSettings),
    Binding(format2.SahrModel, SahrModel, {"design": "encoder", "bounded": "is_bounded"}),
    Binding(format1.OmittedModel, OmittedModel),
    Binding(format2.StackedCate, StackedCate),
    Binding(format2.AveragedModel, AveragedModel),
    Binding(format1.OverlapBoundary, OverlapBoundary),
    Binding(format1.OverlapRegion, OverlapRegion, {"edges": "boundaries"}),
    Binding(
        format1.TreatmentVarianceModel,
        TreatmentVarianceModel,
        {"spreads": "dispersions", "fixed": "fixed_doses", "support": "overlap_region"},
    ),
    Binding(
        format2.DoseModels,
        DoseOverlapModel,
        {"expected": "mean_model", "spread": "dispersion_model", "dosing": "variance_model"},
    ),
    Binding(format2.LevelOdds, LevelOdds),
    Binding(
        format2.Predictor,
        Predictor,
        {
            "dose_span": "treatment_scale",
            "dose_models": "overlap_model",
            "support": "overlap_region",
        },
    ),
    Binding(format2.AverageEffect, AverageEffect),
    Binding(format2.ArmEffects, ArmEffects),
    Binding(format2.ArmBalance, ArmBalance),
)
