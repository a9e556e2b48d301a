"""Which models make up the design of each type of treatment and outcome."""

from whobenefits.data.dose import DoseTreatment
from whobenefits.data.spec import StudySpec
from whobenefits.data.time_to_event import TimeToEventOutcome
from whobenefits.data.variables import OutcomeType, TreatmentType
from whobenefits.designs.dose import DoseModel
from whobenefits.designs.outcome import OutcomeModel
from whobenefits.designs.propensity import EstimatedPropensity, KnownPropensity
from whobenefits.designs.survival import SurvivalModel
from whobenefits.designs.treatment import TreatmentModel

# For an observational study, then for a randomised one.
_TREATMENT_MODELS: dict[type[TreatmentType], tuple[type[TreatmentModel], ...]] = {
    TreatmentType: (EstimatedPropensity, KnownPropensity),
    DoseTreatment: (DoseModel, DoseModel),
}
_OUTCOME_MODELS: dict[type[OutcomeType], type[OutcomeModel]] = {
    OutcomeType: OutcomeModel,
    TimeToEventOutcome: SurvivalModel,
}


def get_treatment_model_class(spec: StudySpec) -> type[TreatmentModel]:
    return _TREATMENT_MODELS[type(spec.treatment)][spec.options.is_assignment_known]


def get_outcome_model_class(spec: StudySpec) -> type[OutcomeModel]:
    return _OUTCOME_MODELS[type(spec.outcome)]
