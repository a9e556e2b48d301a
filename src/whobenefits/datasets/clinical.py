"""A simulated clinical trial with text columns and missing values."""

import numpy as np

from whobenefits.datasets.simulated import Simulated, check_row_count

_EFFECT_IN_SUBGROUP = 11.0
_EFFECT_OUTSIDE_SUBGROUP = 2.0
_NOISE_SD = 8.0


def trial(rows: int = 2000, seed: int = 0) -> Simulated:
    """Draw a randomised trial of a blood-pressure drug against placebo.

    The outcome, `bp_reduction`, is the fall in systolic pressure in mmHg, so higher is better.
    Patients aged 60 or more with diabetes gain 11 mmHg from the drug and the others gain 2.
    Three covariates have missing values, and about 2% of the outcomes are missing at random.

    Args:
        rows: The number of patients, at least 2. Half are assigned to the drug.
        seed: The random seed. The same seed gives the same table.

    Returns:
        The table and its true effects. The treatment column is `arm`, "drug" or "placebo".

    Raises:
        InputError: If `rows` is not an integer of at least 2.
    """
    check_row_count(rows)
    rng = np.random.default_rng(seed)
    patients = _draw_patients(rows, rng)
    subgroup = (patients["age"] >= 60) & (patients["diabetes"] == "yes")
    effect = np.where(subgroup, _EFFECT_IN_SUBGROUP, _EFFECT_OUTSIDE_SUBGROUP)
    treated = rng.permutation(rows) < rows // 2
    placebo_mean = (
        4
        + 0.3 * (patients["baseline_bp"] - 155)
        - 0.25 * (patients["bmi"] - 28)
        - 2.5 * (patients["smoking"] == "current")
    )
    reduction = np.round(placebo_mean + treated * effect + rng.normal(0, _NOISE_SD, rows), 1)

    table = {
        "patient_id": np.array([f"P{number:05d}" for number in range(1, rows + 1)], dtype=object),
        "arm": np.where(treated, "drug", "placebo").astype(object),
        **patients,
        "bp_reduction": reduction,
    }
    for name, share in {"bmi": 0.04, "ldl": 0.09, "smoking": 0.05, "bp_reduction": 0.02}.items():
        table[name][rng.random(rows) < share] = None if table[name].dtype == object else np.nan
    return Simulated(
        table=table,
        treatment="arm",
        outcome="bp_reduction",
        effect=effect,
        subgroup=subgroup,
        rule="age >= 60 and diabetes = yes",
        description=(
            f"A simulated randomised trial of a blood-pressure drug in {rows:,} patients. "
            "The outcome is the fall in systolic pressure, in mmHg."
        ),
        identifier="patient_id",
    )


def _draw_patients(row_count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Complete baseline records: pressure in mmHg, LDL in mg/dL, eGFR in mL/min/1.73 m2."""

    def draw_category(**probabilities: float) -> np.ndarray:
        return rng.choice(
            np.array(list(probabilities), dtype=object), row_count, p=list(probabilities.values())
        )

    age = np.round(30 + 58 * rng.beta(3.2, 2.8, row_count)).astype(np.int64)
    bmi = np.round(rng.lognormal(np.log(28), 0.16, row_count), 1)
    diabetic = rng.random(row_count) < 1 / (
        1 + np.exp(0.5 - 0.09 * (bmi - 28) - 0.015 * (age - 60))
    )
    pressure = 140 + rng.gamma(2.5, 4.5 + 0.05 * (age - 30))
    filtration = rng.normal(84 - 0.7 * (age - 60) - 5 * diabetic, 14)
    return {
        "age": age,
        "sex": draw_category(female=0.48, male=0.52),
        "region": draw_category(north=0.3, south=0.27, east=0.25, west=0.18),
        "smoking": draw_category(never=0.5, former=0.32, current=0.18),
        "diabetes": np.where(diabetic, "yes", "no").astype(object),
        "bmi": bmi,
        "baseline_bp": np.round(pressure).astype(np.int64),
        "ldl": np.round(rng.lognormal(np.log(120), 0.25, row_count)),
        "egfr": np.round(np.clip(filtration, 20, 130)).astype(np.int64),
    }
