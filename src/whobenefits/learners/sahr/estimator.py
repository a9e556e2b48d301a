"""The public SAHR estimator: scikit-learn's interface, on any supported table type."""

from dataclasses import fields, replace
from typing import Any, ClassVar, Self, overload

import numpy as np
from sklearn.base import BaseEstimator

from whobenefits.data.arms import read_arms, read_outcome
from whobenefits.io.columns import Column, Table
from whobenefits.io.read import read_table
from whobenefits.io.schema import build_schema
from whobenefits.learners.sahr.fit import fit_sahr
from whobenefits.learners.sahr.settings import Reference, SahrSettings
from whobenefits.learners.sahr.tuning import MIN_ROWS_PER_ARM
from whobenefits.notices import InputError
from whobenefits.parallel import use_jobs


class SAHR(BaseEstimator):
    """Subgroup-aware holistic ridge (Hamisheh Bahar): a scikit-learn estimator of the CATE.

    SAHR maps the covariates to Nyström features, clusters the rows with a Gaussian mixture, and
    fits a ridge regression in each component, shrunk toward a reference model of all rows. Its
    predictions have no confidence intervals. They assume no unmeasured confounding, and are
    extrapolations where an arm has no similar rows. For intervals and overlap checks, pass the
    estimator to `effect` or `find` as `method=`.

    `get_params`, `set_params` and `clone` work as in scikit-learn. As the last step of a
    `Pipeline`, it receives `t` through metadata routing, and `sample_weight` too after
    `set_fit_request(sample_weight=True)`. It has no `score`, as true effects are not observed.

    Args:
        n_features: The number of Nyström landmarks; at most one for every three rows is used.
        n_components: The number of mixture components. A component with under 5 rows of an arm
            is removed, so the fit can have fewer. None tunes it over 2, 3 and 5.
        alpha1: The penalty that shrinks each component toward zero, on a scale where the pooled
            ridge's penalty is 1. None tunes it over 0, 0.1 and 1.
        alpha2: The penalty that shrinks each component toward the reference: 0 gives separate
            ridges, and 1e6 gives the reference. None tunes it from 0.01 to 1e6.
        kernel_width: The Gaussian kernel's width, in root mean square distances of a row from the
            centre. None tunes it over 0.5, 1 and 2.
        stretch_kernel: Whether the kernel learns which covariates matter. False gives an
            isotropic kernel on standardised covariates.
        reference: "linear" for a pooled ridge, or "bayes" for a Bayesian neural network, which
            needs the `bayes` extra and takes seconds per fit.
        control: The control arm's label. None infers it where it is unambiguous.
        positive: The label of a binary outcome that counts as 1. None infers it where it is
            unambiguous.
        dose: Whether `t` is a continuous dose. Each row's outcome is then linear in the dose, and
            its effect is the slope per unit.
        seed: The random seed. The same seed gives the same fit.

    Attributes:
        settings_: The hyperparameters, with every tuned value filled in.
        arms_: The arms' labels, the control first; ("0", "1") for a dose.
        notes_: How labels were interpreted, and how many rows were excluded.
        model_: The fitted model's arrays.
        schema_: The columns' names and types, by which new rows are read.
        feature_names_in_: The names of the columns of `X`.
        n_features_in_: The number of columns of `X`.
    """

    # No fit is possible without `t`, so it is requested by default.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"t": True}

    def __init__(
        self,
        *,
        n_features: int = 100,
        n_components: int | None = None,
        alpha1: float | None = None,
        alpha2: float | None = None,
        kernel_width: float | None = None,
        stretch_kernel: bool = True,
        reference: Reference = "linear",
        control: object = None,
        positive: object = None,
        dose: bool = False,
        seed: int = 0,
    ) -> None:
        self.n_features = n_features
        self.n_components = n_components
        self.alpha1 = alpha1
        self.alpha2 = alpha2
        self.kernel_width = kernel_width
        self.stretch_kernel = stretch_kernel
        self.reference = reference
        self.control = control
        self.positive = positive
        self.dose = dose
        self.seed = seed

    @property
    def settings(self) -> SahrSettings:
        """The validated hyperparameters, before tuning."""
        return SahrSettings(
            **{field.name: getattr(self, field.name) for field in fields(SahrSettings)}
        )

    @overload
    def fit(self, X: Any, t: Any, y: Any, sample_weight: Any = None) -> Self: ...

    @overload
    def fit(self, X: Any, y: Any, *, t: Any, sample_weight: Any = None) -> Self: ...

    def fit(
        self, X: Any, *args: Any, t: Any = None, y: Any = None, sample_weight: Any = None
    ) -> Self:
        """Fit the model, as `fit(X, t, y)` or, in scikit-learn's order, as `fit(X, y, t=t)`.

        Rows are matched by position. Those without `t` or `y` are excluded and counted in `notes_`.

        Args:
            X: The covariates: a dataframe, a dict of columns, a dense array or a path. It may hold
                text and missing values.
            *args: `t`, `y` and optionally `sample_weight`; or only `y`, if `t` is a keyword.
            t: Each row's arm label, or its dose if `dose=True`.
            y: Each row's outcome, continuous or binary.
            sample_weight: Each row's non-negative sampling weight. None weights rows equally.

        Returns:
            This estimator, fitted.

        Raises:
            InputError: If a hyperparameter or the data are invalid.
            TypeError: If `t` or `y` is missing, or an argument is given twice.
        """
        t, y, sample_weight = _bind_fit_arguments(args, t=t, y=y, sample_weight=sample_weight)
        settings, covariates = self.settings, read_table(X)
        for column in covariates:
            if column.problem:
                raise InputError(column.problem)
        labels, treatment, notes = self._read_treatment(_read_vector(t, "t", covariates.row_count))
        outcome = read_outcome(_read_vector(y, "y", covariates.row_count), self.positive)
        weights = _read_weights(sample_weight, covariates.row_count)
        is_observed = ~np.isnan(treatment) & ~np.isnan(outcome.values)
        notes += outcome.notes
        if not is_observed.all():
            notes += (f"Left out {(~is_observed).sum():,} of the rows for lack of t or y.",)
        if not self.dose:
            _require_every_arm(labels, treatment[is_observed & (weights > 0)])
        with use_jobs(1):
            self.model_ = fit_sahr(
                covariates,
                np.nan_to_num(treatment),
                np.where(is_observed, outcome.values, np.nan),
                weights=weights,
                has_continuous_basis=self.dose,
                settings=settings,
                seed=self.seed,
            )
        self.settings_, self.arms_ = self.model_.settings, labels
        self.schema_, self.notes_ = build_schema(covariates), covariates.notes + notes
        self.feature_names_in_ = np.array(list(covariates.columns), dtype=object)
        self.n_features_in_ = len(covariates.columns)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's conditional average treatment effect (CATE) against the control.

        Args:
            X: Covariates, of any type that `fit` takes. Columns are matched by name; those of an
                array, by position.

        Returns:
            An array of shape (rows,), or (rows, treated arms) in the order of `arms_[1:]` if there
            are several. For a dose, the slope per unit.

        Raises:
            InputError: If the estimator is not fitted, or `X` lacks a fitted column.
        """
        means = self.predict_arms(X)
        effects = means[:, 1:] - means[:, :1]
        return effects[:, 0] if effects.shape[1] == 1 else effects

    def predict_arms(self, X: Any) -> np.ndarray:
        """Predict each row's mean outcome under each arm.

        Args:
            X: Covariates, as for `predict`.

        Returns:
            An array of shape (rows, arms), in the order of `arms_`. For a binary outcome, risks
            are clipped to [0, 1]. For a dose, the columns are the row's line at doses 0 and 1,
            which is not clipped because that would change the slope.
        """
        covariates = self._read_new_covariates(X)
        with use_jobs(1):
            return self.model_.predict_arms(covariates)

    def predict_component(self, X: Any) -> np.ndarray:
        """Predict each row's most probable mixture component.

        Args:
            X: Covariates, as for `predict`.

        Returns:
            An integer array of shape (rows,), from 0 to `settings_.n_components - 1`.
        """
        covariates = self._read_new_covariates(X)
        with use_jobs(1):
            return self.model_.predict_components(covariates)

    def _read_treatment(
        self, column: Column
    ) -> tuple[tuple[str, ...], np.ndarray, tuple[str, ...]]:
        """Labels, each row's code or dose (NaN for none), and notes."""
        if not self.dose:
            arms = read_arms(column, self.control)
            return arms.labels, np.where(arms.codes < 0, np.nan, arms.codes), arms.notes
        if self.control is not None:
            raise InputError(
                f"control={self.control!r} conflicts with dose=True: a dose has no control arm. "
                ""
                "Remove one of them."
            )
        if column.kind != "number":
            raise InputError('With dose=True, "t" must hold numbers. For arms, leave out dose=.')
        return ("0", "1"), column.values, ()

    def _read_new_covariates(self, X: Any) -> Table:
        if not hasattr(self, "model_"):
            raise InputError("This SAHR has not been fitted. Call fit(X, t, y) first.")
        if isinstance(X, np.ndarray) and X.ndim == 2 and X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} columns, but SAHR was fitted on {self.n_features_in_}. "
                "An array has no names to match, so pass the same columns in the same order."
            )
        return read_table(X, like=self.schema_)


def _bind_fit_arguments(args: tuple[Any, ...], **keywords: Any) -> tuple[Any, Any, Any]:
    """Return `t`, `y` and `sample_weight` from either signature of `SAHR.fit`."""
    names = ("t", "y", "sample_weight") if keywords["t"] is None else ("y",)
    positional = dict(zip(names, args, strict=False))
    if len(args) > len(names) or any(keywords[name] is not None for name in positional):
        raise TypeError(
            "fit got an argument twice, or too many. Call fit(X, t, y) or fit(X, y, t=t)."
        )
    arguments = keywords | positional
    if arguments["t"] is None or arguments["y"] is None:
        raise TypeError(
            "fit needs both t and y. Call fit(X, t, y) or fit(X, y, t=t); for a Pipeline, enable "
            "metadata routing and call pipeline.fit(X, y, t=t)."
        )
    return arguments["t"], arguments["y"], arguments["sample_weight"]


def _read_vector(values: Any, name: str, row_count: int) -> Column:
    shape = getattr(values, "shape", ())
    if len(shape) > 1 and shape[1:] != (1,):
        raise InputError(f'"{name}" has shape {shape}. Pass one value for each row of X.')
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise InputError(f'"{name}" is {values!r}. Pass one value for each row of X.')
    if len(values) != row_count:
        raise InputError(
            f'"{name}" has {len(values):,} values, but X has {row_count:,} rows. '
            "Pass one for each row."
        )
    (column,) = read_table(values if len(shape) > 1 else {name: values})
    if column.problem:
        raise InputError(column.problem)
    return replace(column, name=name)


def _read_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(row_count)
    column = _read_vector(sample_weight, "sample_weight", row_count)
    if column.kind != "number" or not (column.values >= 0).all():
        raise InputError('"sample_weight" must hold a number, 0 or more, in every row. Correct it.')
    return column.values


def _require_every_arm(labels: tuple[str, ...], codes: np.ndarray) -> None:
    counts = np.bincount(codes.astype(np.intp), minlength=len(labels))
    if counts.min() < MIN_ROWS_PER_ARM:
        raise InputError(
            f'Arm "{labels[counts.argmin()]}" of "t" has an outcome and a weight in only '
            f"{counts.min()} of its rows, and SAHR needs {MIN_ROWS_PER_ARM}. Add rows of that arm, "
            "or leave it out."
        )
