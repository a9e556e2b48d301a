"""The sections, tables and chart captions on covariate balance and overlap."""

from collections.abc import Sequence

from whobenefits.records.balance import (
    MAX_BALANCED_DIFFERENCE,
    MIN_PROPENSITY,
    ArmBalance,
    Balance,
    CovariateBalance,
    JointBalance,
)
from whobenefits.records.results import BalanceRecord
from whobenefits.report.elements import ChartSpec, ColumnValue, Row, Section, Table
from whobenefits.report.formatting import (
    StudyFormatter,
    format_covariate_mean,
    format_list,
    format_number,
    format_percent,
)

MAX_DISPLAYED_COVARIATES = 15
_MAX_COVARIATES_IN_SENTENCE = 3
_MIN_DISPLAYED_STATISTIC = 0.0001  # entropy balancing leaves differences of rounding-error size
_DENOMINATORS = {
    "pooled": "the pooled standard deviation",
    "treated": "the treated rows' standard deviation",
    "control": "the control rows' standard deviation",
}


def get_least_balanced_arm(check: BalanceRecord) -> ArmBalance:
    return max(check.arms, key=lambda arm: arm.balance.after.largest_difference or 0)


def sort_by_imbalance(balance: Balance) -> list[CovariateBalance]:
    """Covariates still imbalanced after weighting first, then by their largest difference."""

    def get_sort_key(covariate: CovariateBalance) -> tuple[bool, float]:
        after = covariate.imbalance()
        return after > MAX_BALANCED_DIFFERENCE, max(covariate.imbalance("before"), after)

    return sorted(balance.covariates, key=get_sort_key, reverse=True)


def format_imbalanced_covariates(balance: Balance) -> str:
    """A list of the largest differences that exceed the limit after weighting."""
    covariates = balance.imbalanced()
    items = [f"{c.label} ({c.imbalance():.2f})" for c in covariates[:_MAX_COVARIATES_IN_SENTENCE]]
    if omitted_count := len(covariates) - len(items):
        items.append(f"{omitted_count:,} more")
    return format_list(items)


def _describe_denominator(balance: Balance) -> str:
    return f"Differences are in units of {_DENOMINATORS[balance.denominator]} before weighting."


def list_balance_charts(
    balance: Balance, group_phrase: str, formatter: StudyFormatter, within: bool = False
) -> tuple[ChartSpec, ...]:
    """The Love plot and, if there are propensity scores, their histogram."""
    options, covariate_count = {"within": within}, len(balance.covariates)
    caption = f"Balance {group_phrase} (Love plot)."
    if covariate_count > MAX_DISPLAYED_COVARIATES:
        caption += f" The {MAX_DISPLAYED_COVARIATES} least balanced of {covariate_count:,}."
    love = ChartSpec("love", f"{caption} {_describe_denominator(balance)}", options)
    if balance.overlap is None:
        return (love,)
    explanation = "Both arms should appear wherever either does (positivity)."
    if formatter.study.randomized:
        explanation = "Under randomisation the probabilities are known, so they take few values."
    return (love, ChartSpec("overlap", f"Overlap {group_phrase}. {explanation}", options))


def build_balance_section(
    arm: str | None, balances: Sequence[tuple[str, Balance | None]], formatter: StudyFormatter
) -> Section | None:
    """`balances` pairs a phrase that names a group with its balance: overall, then the subgroup."""
    groups = [(phrase, balance) for phrase, balance in balances if balance]
    if not groups:
        return None
    sentences = [_describe_balance(phrase, balance) for phrase, balance in groups]
    # In a trial any imbalance is sampling error, which the confidence intervals include.
    key_sentences = [] if formatter.study.randomized else sentences[:1]
    details = sentences[len(key_sentences) :]
    is_imbalanced = [bool(balance.imbalanced()) for _, balance in groups]
    if formatter.study.randomized and any(is_imbalanced):
        details.append(
            "Under randomisation such differences are chance, which the confidence intervals "
            "allow for."
        )
    elif any(is_imbalanced[1:]):
        details.append("A small group shows larger differences by chance alone.")
    charts_by_group = [
        list_balance_charts(balance, phrase, formatter, within=index > 0)
        for index, (phrase, balance) in enumerate(groups)
    ]
    charts = tuple(chart for pair in zip(*charts_by_group, strict=False) for chart in pair)
    rows = tuple(
        _build_covariate_row(covariate, {"arm": arm, "group": phrase}, "", is_hidden=True)
        for phrase, balance in groups
        for covariate in sort_by_imbalance(balance)
    )
    tables = (Table("balance", (), rows),) if rows else ()
    title = "Overlap (positivity) and balance"
    return Section(title, tuple(key_sentences), tuple(details), charts, tables)


def _describe_balance(group_phrase: str, balance: Balance) -> str:
    subject = f"{group_phrase[0].upper()}{group_phrase[1:]}, the weighted arms"
    if balance.imbalanced():
        return (
            f"{subject} still differ in {format_imbalanced_covariates(balance)}; the usual limit "
            f"on a standardised mean difference is {MAX_BALANCED_DIFFERENCE}."
        )
    return (
        f"{subject} are alike: no standardised mean difference is over {MAX_BALANCED_DIFFERENCE}."
    )


def build_covariate_table(arms: Sequence[ArmBalance], formatter: StudyFormatter) -> Table:
    max_rows_per_arm = max(MAX_DISPLAYED_COVARIATES // len(arms), _MAX_COVARIATES_IN_SENTENCE)
    rows = tuple(
        _build_covariate_row(
            covariate,
            {"arm": arm.arm},
            formatter.format_contrast(arm.arm) if len(arms) > 1 else "",
            is_hidden=index >= max_rows_per_arm,
        )
        for arm in arms
        for index, covariate in enumerate(sort_by_imbalance(arm.balance))
    )
    caption = (
        "Means before weighting, and the standardised mean difference before and after. "
        + _describe_denominator(arms[0].balance)
    )
    return Table("balance", ("", "Treated", "Control", "Before", "After"), rows, caption)


def _build_covariate_row(
    covariate: CovariateBalance, key_columns: dict[str, ColumnValue], heading: str, is_hidden: bool
) -> Row:
    kind = covariate.kind if covariate.role == "value" else "share"
    stages = {"before": covariate.before, "after": covariate.after}
    differences = (statistics.standardised_difference for statistics in stages.values())
    cells = (
        covariate.label,
        format_covariate_mean(covariate.before.treated_mean, kind),
        format_covariate_mean(covariate.before.control_mean, kind),
        *("" if value is None else f"{value:+z.2f}" for value in differences),
    )
    values = key_columns | {"covariate": covariate.label, "column": covariate.column}
    for stage, statistics in stages.items():
        values |= {f"{name}_{stage}": value for name, value in vars(statistics).items()}
    is_imbalanced = covariate.imbalance() > MAX_BALANCED_DIFFERENCE
    return Row(cells, values, heading, is_emphasised=is_imbalanced, is_hidden=is_hidden)


def build_joint_section(arms: Sequence[ArmBalance], formatter: StudyFormatter) -> Section:
    rows, sentences = [], []
    for arm in arms:
        balance = arm.balance
        heading = formatter.format_contrast(arm.arm) if len(arms) > 1 else ""
        before, after = map(_get_joint_statistics, (balance.before, balance.after))
        rows += [
            Row(
                (name, _format_joint_statistic(before[name]), _format_joint_statistic(after[name])),
                {"arm": arm.arm, "measure": name, "before": before[name], "after": after[name]},
                heading,
            )
            for name in before
        ]
        text = (
            f"Weighting leaves {balance.after.effective_treated:,.0f} effective rows of "
            f"{balance.treated_rows:,} with {formatter.format_arm(arm.arm)}, and "
            f"{balance.after.effective_control:,.0f} of {balance.control_rows:,} with "
            f"{formatter.control}."
        )
        if balance.overlap and balance.overlap.share_outside:
            text += (
                f" For {format_percent(balance.overlap.share_outside)} of rows, one of the two had "
                f"a probability (propensity score) under {MIN_PROPENSITY:.0%}."
            )
        sentences.append(text)
    caption = "MMD is the maximum mean discrepancy between the arms, over all covariates at once."
    table = Table("joint", ("", "Before", "After"), tuple(rows), caption)
    return Section("All covariates together", tuple(sentences), tables=(table,))


def _format_joint_statistic(value: float | None) -> str:
    if value is None:
        return ""
    if 0 < value < _MIN_DISPLAYED_STATISTIC:
        return f"< {format_number(_MIN_DISPLAYED_STATISTIC)}"
    return format_number(value)


def _get_joint_statistics(joint: JointBalance) -> dict[str, float | None]:
    return {
        "Effective treated rows": joint.effective_treated,
        "Effective control rows": joint.effective_control,
        "Largest standardised difference": joint.largest_difference,
        "Share of Kolmogorov-Smirnov tests rejected at 1%": joint.ks_rejected_share,
        "MMD, linear kernel": joint.mmd.linear if joint.mmd else None,
        "MMD, RBF kernel": joint.mmd.rbf if joint.mmd else None,
        "MMD, polynomial kernel": joint.mmd.polynomial if joint.mmd else None,
    }
