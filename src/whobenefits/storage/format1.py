"""The schema of format 1. It is released, so nothing here may change.

An attribute's name is its key in the file. Only the three fields that the earliest files of this
format lack have a default, so no other can be absent.
"""

from typing import Literal

from msgspec import Struct

ColumnKind = Literal["number", "date", "category"]
Estimand = Literal["ate", "att", "atc", "overlap"]


class Array(Struct):
    dtype: Literal["|b1", "|i1", "<i2", "<i4", "<i8", "|u1", "<u2", "<u4", "<u8", "<f4", "<f8"]
    shape: tuple[int, ...]
    # BLAS sums in another order for the other memory layout, which changes the last digit.
    order: Literal["C", "F"]
    data: bytes


class ArmRowCounts(Struct):
    label: str
    used: int
    no_outcome: int


class RowCounts(Struct):
    used: int
    dropped: int
    reasons: dict[str, int]
    arms: tuple[ArmRowCounts, ...]
    held_out: int
    sampled: int | None


class Range(Struct, tag="range"):
    column: str
    above: float | None
    up_to: float | None
    missing: bool
    date: bool
    low_inclusive: bool
    high_inclusive: bool


class Among(Struct, tag="among"):
    column: str
    labels: tuple[str, ...]
    negated: bool
    missing: bool
    numbers: tuple[float, ...]
    date: bool


class Missing(Struct, tag="missing"):
    column: str
    negated: bool


class ColumnSchema(Struct):
    name: str
    kind: ColumnKind
    labels: tuple[str, ...]
    spellings: tuple[tuple[str, ...], ...]
    decimal: str | None
    date_format: str | None
    markers: tuple[str, ...]


class Rule(Struct):
    conditions: tuple[Condition, ...]
    unless: tuple[Rule, ...]
    seen: tuple[ColumnSchema, ...]


class OverlapViolation(Struct):
    absent: str | None
    share: float
    rule: Rule
    fidelity: float


class StudyDescription(Struct):
    treatment: str
    arms: tuple[str, ...]
    outcome: str | None
    scale: Literal["mean", "risk", "survival"]
    positive: str | None
    horizon: float | None
    dose: bool
    lower_is_better: bool
    randomized: bool
    cluster: str | None
    covariates: tuple[str, ...]
    level: float
    seed: int
    rows: RowCounts
    gaps: tuple[OverlapViolation, ...]
    notes: tuple[str, ...]
    options: dict[str, str | float | bool | tuple[str, ...] | None]
    versions: dict[str, str]
    data_hash: str
    outcome_hash: str
    table_kind: str


class Estimate(Struct):
    value: float
    se: float
    low: float
    high: float


class ArmSummary(Struct):
    label: str
    rows: int
    effective_rows: float
    mean: Estimate | None


class Confounder(Struct):
    like: tuple[str, ...]
    outcome_share: float
    treatment_share: float


class Sensitivity(Struct):
    robustness_value: float
    robustness_of_interval: float
    e_value: float | None
    confounder: Confounder | None
    low: float | None
    high: float | None
    interval_low: float | None = None
    interval_high: float | None = None


class GroupEffect(Struct):
    rows: int
    share: float
    effect: Estimate | None
    reason: str | None
    treated: ArmSummary
    control: ArmSummary
    unadjusted: float | None
    risk_ratio: Estimate | None
    number_needed: Estimate | None
    survival: Estimate | None
    sensitivity: Sensitivity | None


class BalanceStatistics(Struct):
    treated_mean: float | None
    control_mean: float | None
    standardised_difference: float | None
    variance_ratio: float | None
    ks: float | None
    wasserstein: float | None
    ks_rejected: bool | None


class CovariateBalance(Struct):
    column: str
    kind: ColumnKind
    role: Literal["value", "level", "other", "missing"]
    level: str | None
    label: str
    before: BalanceStatistics
    after: BalanceStatistics


class MMD(Struct):
    linear: float
    rbf: float
    polynomial: float


class JointBalance(Struct):
    effective_treated: float
    effective_control: float
    largest_difference: float | None
    ks_rejected_share: float | None
    mmd: MMD | None


class PropensityHistogram(Struct):
    edges: tuple[float, ...]
    treated: tuple[int, ...]
    control: tuple[int, ...]
    share_below: float
    share_above: float
    share_outside: float


class Balance(Struct):
    estimand: Estimand
    denominator: Literal["pooled", "treated", "control"]
    treated_rows: int
    control_rows: int
    covariates: tuple[CovariateBalance, ...]
    before: JointBalance
    after: JointBalance
    overlap: PropensityHistogram | None


class CovariateDifference(Struct):
    column: str
    kind: ColumnKind
    level: str | None
    inside: float
    outside: float
    difference: float


class SurvivalCurves(Struct):
    times: tuple[float, ...]
    treated: tuple[float, ...]
    control: tuple[float, ...]


class Subgroup(GroupEffect):
    rule: Rule
    arm: str | None
    rest: GroupEffect | None
    versus_rest: Estimate | None
    confirmed: bool
    balance: Balance | None
    profile: tuple[CovariateDifference, ...]
    curves: SurvivalCurves | None
    rest_curves: SurvivalCurves | None
    fidelity: float | None


class EffectModifier(Struct):
    column: str
    spread: float
    p_value: float


class Heterogeneity(Struct):
    p_value: float
    drivers: tuple[EffectModifier, ...]


class PolicyPoint(Struct):
    share: float
    qini: Estimate
    targeting: Estimate


class Policy(Struct):
    cost: float
    rule: Rule | None
    share: float
    versus_none: Estimate | None
    versus_all: Estimate | None
    reason: str | None
    curve: tuple[PolicyPoint, ...]


class Node(Struct):
    condition: Condition | None
    rows: int
    mean: float
    children: tuple[Node, ...]
    on_treatment: bool
    rule: Rule | None


class Subtree(Struct):
    cp: float
    splits: int
    error: float
    cv_error: float
    cv_se: float


class Tree(Struct):
    root: Node
    cp_table: tuple[Subtree, ...]
    chosen: int


class Component(Struct):
    number: int
    rule: Rule
    fidelity: float
    members: GroupEffect
    profile: tuple[CovariateDifference, ...]


class SelectionFrequency(Struct):
    name: str
    frequency: float


class Stability(Struct):
    rules: tuple[Rule, ...]
    resample_rows: int
    conditions: tuple[SelectionFrequency, ...]
    columns: tuple[SelectionFrequency, ...]
    inside: float
    outside: float


class ArmFindings(Struct):
    arm: str | None
    everyone: Subgroup
    trimmed: bool
    subgroups: tuple[Subgroup, ...]
    candidates: int
    detectable: float | None
    curve: tuple[Subgroup, ...]
    least: Subgroup | None
    at_least: Subgroup | None
    heterogeneity: Heterogeneity | None
    policy: Policy | None
    tree: Tree | None
    components: tuple[Component, ...]
    stability: Stability | None


class ArmChoice(Struct):
    arm: str
    rule: Rule
    instead_of: str
    advantage: GroupEffect


class Schema(Struct):
    columns: tuple[ColumnSchema, ...]


class Feature(Struct):
    source: str
    role: Literal["value", "missing", "level"]
    centre: float
    scale: float
    code: int


class FeatureEncoder(Struct):
    features: tuple[Feature, ...]


class Ridge(Struct):
    coefficients: Array
    link: Literal["identity", "logit", "log"]
    ceiling: float


class TermFactor(Struct, array_like=True):
    column: int
    shape: int
    knot: float


class BaseLearner(Struct):
    kind: Literal["mean", "linear", "kernel", "terms", "separate", "multiplicative"]
    ridges: tuple[Ridge, ...]
    terms: tuple[tuple[TermFactor, ...], ...]
    waves: Array


class BoostedTrees(Struct):
    model: str
    binary: bool
    columns: Array


class EnsembleFold(Struct):
    features: Array
    members: tuple[BaseLearner, ...]
    boosted: BoostedTrees | None


class StackedEnsemble(Struct, tag="blend"):
    design: FeatureEncoder
    centres: dict[str, float]
    shares: Array
    folds: tuple[EnsembleFold, ...]
    origin: float
    scale: float
    binary: bool
    arm_positions: Array


class Nystroem(Struct):
    landmarks: Array
    width: float
    whitening: Array


class SahrBasis(Struct):
    stretch: Array
    nystroem: Nystroem
    centre: Array


class Mixture(Struct):
    axes: Array
    means: Array
    variances: Array
    shares: Array


class SahrSettings(Struct):
    n_features: int
    n_components: int | None
    alpha1: float | None
    alpha2: float | None
    kernel_width: float | None
    stretch_kernel: bool
    reference: Literal["linear", "bayes"]


class SahrModel(Struct, tag="sahr"):
    design: FeatureEncoder
    basis: SahrBasis
    mixture: Mixture
    coefficients: Array
    bounded: bool
    settings: SahrSettings


class OmittedModel(Struct, tag="omitted"):
    pass


class AveragedModel(Struct, tag="averaged"):
    models: tuple[Model, ...]


class OverlapBoundary(Struct):
    column: str
    arm: int
    low: float | None
    high: float | None


class OverlapRegion(Struct):
    floors: Array
    cutoffs: Array
    edges: tuple[OverlapBoundary, ...]


class TreatmentVarianceModel(Struct):
    spreads: Array
    variances: Array
    fixed: Array
    distances: Array
    support: OverlapRegion


class DoseModels(Struct):
    expected: Model
    spread: Model
    dosing: TreatmentVarianceModel


class Predictor(Struct):
    schema: Schema
    model: Model
    dose_span: float
    treatment_models: dict[str, Model]
    support: OverlapRegion
    dose_models: DoseModels | None = None


class Findings(Struct):
    about: StudyDescription
    method: str
    arms: tuple[ArmFindings, ...]
    leader: tuple[int, int]
    choices: tuple[ArmChoice, ...]
    predictor: Predictor | None
    mixture: SahrModel | None


class AverageEffect(GroupEffect):
    estimand: Estimand
    balance: Balance | None
    curves: SurvivalCurves | None
    plug_in: float | None


class ArmEffects(Struct):
    arm: str | None
    averages: dict[str, AverageEffect]


class EffectFit(Struct):
    about: StudyDescription
    method: str
    arms: tuple[ArmEffects, ...]
    predictor: Predictor


class ArmBalance(Struct):
    arm: str
    balance: Balance


class BalanceCheck(Struct):
    about: StudyDescription
    weighting: str
    arms: tuple[ArmBalance, ...]


Condition = Range | Among | Missing
Model = StackedEnsemble | AveragedModel | SahrModel | OmittedModel

DOCUMENTS = {"findings": Findings, "effect": EffectFit, "balance": BalanceCheck}
