"""The messages for the results of the leakage checks."""

from collections.abc import Mapping

from whobenefits.data.leakage_records import Leak, LeakCode
from whobenefits.io.cells import quote_for_message

_MAX_LISTED_COLUMNS = 20


def describe_leak(leak: Leak) -> str:
    """A clause whose subject, which the caller supplies, is the covariate."""
    column = quote_for_message(leak.target.column)
    target = f"the {leak.target.role} {column}"
    match leak.code:
        case LeakCode.MISSINGNESS:
            return f"gives away {target} by its pattern of missing values"
        case LeakCode.BINNED_COPY:
            return f"gives away {target} (its values are bins of it)"
        case LeakCode.EXACT_COPY:
            return f"gives away {target} (exactly)"
        case LeakCode.NEAR_COPY:
            share = min(leak.explained_share, 0.999)  # never rounded up to 100.0%
            return f"gives away {target} (it explains {share:.1%} of its variance)"
        case LeakCode.LINEAR_COMBINATION:
            other_terms = " and ".join(map(quote_for_message, leak.other_terms))
            return f"adds up to {target} exactly, in a linear combination with {other_terms}"
        case LeakCode.IMBALANCE:
            return (
                f"differs between the arms of {column} by {leak.z_statistic:.0f} standard errors, "
                "which randomisation cannot explain"
            )


def format_leak_error(leaks: Mapping[str, Leak]) -> str:
    """The error message for `leaks`, which maps at least one covariate to its leak."""
    names = list(leaks)[:_MAX_LISTED_COLUMNS]
    subject = "A covariate appears" if len(leaks) == 1 else f"{len(leaks):,} covariates appear"
    lines = [f"{subject} to have been measured after treatment:"]
    lines += [f"  {quote_for_message(name)} {describe_leak(leaks[name])}." for name in names]
    if len(leaks) > len(names):
        lines.append(f"  And {len(leaks) - len(names):,} more.")
    advice = (
        f"Exclude post-treatment columns: exclude=[{', '.join(map(quote_for_message, names))}] "
        "(--exclude). If a column was measured before treatment, name it in keep= (--keep)."
    )
    if any(leak.code is LeakCode.IMBALANCE for leak in leaks.values()):
        advice += (
            " If clusters were randomised, or assignment probabilities differed, set cluster=, "
            "blocks= or propensity=; if treatment was not randomised, omit randomized=."
        )
    return "\n".join([*lines, advice])
