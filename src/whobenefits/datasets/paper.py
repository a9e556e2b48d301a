"""The three simulations of Yang, Li, van Leeuwen and Salehkaleybar (AAAI 2026)."""

import numpy as np

from whobenefits.datasets.simulated import Simulated, check_row_count
from whobenefits.notices import InputError

_DESCRIPTIONS = {
    1: "randomised, with one group helped and one harmed",
    2: "as the first, but treatment depends on X1",
    3: "randomised, with a benefit that grows in three nested steps",
}


def paper_simulation(number: int, rows: int = 2000, seed: int = 0) -> Simulated:
    """Draw one of the simulations of Yang, Li, van Leeuwen and Salehkaleybar (AAAI 2026).

    Each has standard normal covariates `X1`, `X2`, ..., a binary treatment `T` and a binary
    outcome `Y`.

    Args:
        number: The simulation. 1 is randomised, with two covariates, a benefit where `X1 > 1` and
            harm where `X1 < -1`. 2 is the same, but the propensity score depends on `X1`. 3 is
            randomised, with five covariates and a benefit that grows in three nested steps.
        rows: The number of rows, at least 2.
        seed: The random seed. The same seed gives the same table.

    Returns:
        The table and its true effects, which are risk differences.

    Raises:
        InputError: If `number` is not 1, 2 or 3, or `rows` is not an integer of at least 2.
    """
    if number not in _DESCRIPTIONS:
        raise InputError(f"number={number!r} is not a simulation. Choose 1, 2 or 3.")
    check_row_count(rows)
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((5 if number == 3 else 2, rows))

    if number == 3:
        steps = np.logical_and.accumulate(x[:3] > -1).sum(axis=0)
        subgroup, rule = steps == 3, "X1 > -1 and X2 > -1 and X3 > -1"
        risk_treated = 0.2 + 0.2 * steps
        risk_control = np.full(rows, 0.2)
    else:
        subgroup, rule = x[0] > 1, "X1 > 1"
        risk_treated = np.where(subgroup, 0.8, 0.2)
        risk_control = np.where(x[0] < -1, 0.75, 0.2)

    propensity = np.where(x[0] >= 0, 0.8, 0.2) if number == 2 else 0.5
    treated = rng.random(rows) < propensity
    outcome = rng.random(rows) < np.where(treated, risk_treated, risk_control)
    covariates = {f"X{index}": values for index, values in enumerate(x, start=1)}
    return Simulated(
        table={**covariates, "T": treated.astype(np.int64), "Y": outcome.astype(np.int64)},
        treatment="T",
        outcome="Y",
        effect=risk_treated - risk_control,
        subgroup=subgroup,
        rule=rule,
        description=f"Simulation {number} of Yang et al. (AAAI 2026): {_DESCRIPTIONS[number]}.",
    )
