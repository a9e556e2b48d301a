"""The resolved description of a study."""

from dataclasses import dataclass, field

import numpy as np

from whobenefits.data.variables import OutcomeType, TreatmentType
from whobenefits.options.study import StudyOptions


@dataclass(frozen=True, eq=False)
class StudySpec:
    """Everything needed to encode any chunk of the study's table in the same way.

    Attributes:
        covariates: The columns that a rule may mention.
        unused_covariates: Those that the user named, but that are constant or identifiers.
        named_levels: See `find_named_levels`.
        cluster_column: The column whose values mark rows that are not independent.
        is_assigned_by_cluster: Whether the treatment is (nearly) constant within clusters.
        block_keys: The sorted keys of the blocks that hold every arm.
        arm_shares: [block, arm], if assignment was randomised.
    """

    options: StudyOptions
    covariates: tuple[str, ...]
    treatment: TreatmentType
    outcome: OutcomeType
    unused_covariates: tuple[str, ...] = ()
    named_levels: dict[str, np.ndarray] = field(default_factory=dict)
    cluster_column: str | None = None
    is_assigned_by_cluster: bool = False
    block_keys: np.ndarray | None = None
    arm_shares: np.ndarray | None = None

    @property
    def arms(self) -> tuple[str, ...]:
        return self.treatment.arms

    @property
    def adjustment_columns(self) -> tuple[str, ...]:
        """The covariates, the blocks and, without randomisation, the cluster."""
        cluster = None if self.options.is_assignment_known else self.options.cluster
        return tuple(sorted({*self.covariates, *filter(None, (self.options.blocks, cluster))}))

    @property
    def features(self) -> tuple[str, ...]:
        """The models' inputs. A cluster is never in two folds, so no model can learn from it."""
        return tuple(name for name in self.adjustment_columns if name != self.cluster_column)

    @property
    def benefit_sign(self) -> int:
        """The factor that turns an effect into a benefit."""
        return -1 if self.options.lower_is_better else 1
