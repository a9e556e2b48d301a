"""Formatting of numbers and phrases, with the study's own column names, labels and units."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from whobenefits.records.estimates import Estimate
from whobenefits.records.results import EffectRecord, FindingsRecord, ResultRecord
from whobenefits.records.study import StudyDescription
from whobenefits.report.elements import AnnotatedCell, Cell
from whobenefits.rules.literals import format_value

# Arm labels that are ambiguous without their column's name.
_AMBIGUOUS_LABEL = re.compile(r"[-+]?[\d.]+|yes|no|true|false|.", re.IGNORECASE)
# Control codes, line separators, bidirectional overrides, surrogates and non-characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# The most decimal places that are added to show a nonzero value that would round to zero.
_MAX_EXTRA_DECIMALS = 6


def escape_control_characters(text: str) -> str:
    """Replace each control character with its escape sequence, so that no display interprets it."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def format_significant(value: float, digit_count: int, flags: str = "") -> str:
    """Like the "g" format, but never in scientific notation. `flags` may hold "+" and ","."""
    return f"{Decimal(f'{value:z.{digit_count}g}'):{flags}f}"


def format_percent(share: float) -> str:
    share = round(share, 9)  # a sum of weights can differ from 1 by rounding error
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{round(share * 100, 1 if share < 0.095 or share > 0.99 else 0):g}%"


def format_number(value: float) -> str:
    """Three significant digits, or the nearest integer if that has more."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else format_significant(value, 3, ",")


def format_covariate_mean(value: float | None, kind: str) -> str:
    """`kind` is a column's kind, or "share" for a proportion."""
    if value is None:
        return ""
    if kind == "date":
        return format_value(float(round(value)), True)
    return format_percent(value) if kind == "share" else format_number(value)


def format_p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {format_significant(value, 2)}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def lowercase_initial(text: str) -> str:
    return text[:1].lower() + text[1:]


@dataclass(frozen=True)
class StudyFormatter:
    """Formats the estimates, arms and outcome of one study."""

    study: StudyDescription
    reference: Estimate | None = None  # its interval's width sets the number of decimal places

    @property
    def benefit_sign(self) -> int:
        """An effect times this sign is a benefit."""
        return -1 if self.study.lower_is_better else 1

    @property
    def is_binary(self) -> bool:
        """Whether the outcome is binary, so that effects are displayed in percentage points."""
        return self.study.scale == "risk"

    @property
    def display_factor(self) -> int:
        return 100 if self.is_binary else 1

    @property
    def unit_suffix(self) -> str:
        return " percentage points" if self.is_binary else ""

    @property
    def header_suffix(self) -> str:
        return ", points" if self.is_binary else ""

    @property
    def confidence_level(self) -> str:
        return f"{format_significant(self.study.level * 100, 6)}%"

    @property
    def interval_name(self) -> str:
        return f"{self.confidence_level} confidence interval"

    @property
    def horizon(self) -> str:
        assert self.study.horizon is not None
        return format_significant(self.study.horizon, 6)

    @property
    def event(self) -> str:
        """The value of a binary outcome whose probability is estimated."""
        return f"{self.study.outcome} = {self.study.positive or 1}"

    @property
    def outcome(self) -> str:
        if self.is_binary:
            return f"the probability of {self.event}"
        if self.study.scale == "survival":
            return f'event-free time (RMST of "{self.study.outcome}", up to {self.horizon})'
        return f'"{self.study.outcome}"'

    @property
    def effect_label(self) -> str:
        """The definition of an effect, as an axis label."""
        unit = ", in percentage points" if self.is_binary else ""
        dose = f' per unit of "{self.study.treatment}"' if self.study.dose else ""
        direction = "lower" if self.study.lower_is_better else "higher"
        return f"Effect on {self.outcome}{dose}{unit} ({direction} is better)"

    @property
    def overlap_condition(self) -> str:
        """Completes "the rows where"."""
        return "the dose varies" if self.study.dose else "both arms occur"

    @property
    def alternative_treatment(self) -> str:
        """Completes "rows that could plausibly have had"."""
        return "another dose" if self.study.dose else "either arm"

    @property
    def control(self) -> str:
        return self.format_arm(self.study.arms[0])

    def format_arm(self, label: str | None, quote: str = '"') -> str:
        """`label` is None for a dose."""
        if label is None:
            return f'each extra unit of "{self.study.treatment}"'
        if _AMBIGUOUS_LABEL.fullmatch(label):
            return f"{self.study.treatment} = {label}"
        return f"{quote}{label}{quote}"

    def format_contrast(self, label: str | None) -> str:
        return self.format_arm(label) + ("" if label is None else f" against {self.control}")

    def format_value(self, value: float, signed: bool = False) -> str:
        """An effect or a mean, without its unit."""
        value = value * self.display_factor + 0.0  # adding zero normalises -0.0
        sign = "+" if signed and value else ""
        reference = self.reference
        half_width = (reference.high - reference.low) / 2 * self.display_factor if reference else 0
        if not half_width > 0 or abs(value) >= 1e15:
            return format_significant(value, 4, f"{sign},")
        decimals = max(int(self.is_binary), 1 - math.floor(math.log10(half_width * 1.5)))
        # A bound that is close to zero must not be displayed as zero.
        if not round(value, decimals) and round(value, decimals + _MAX_EXTRA_DECIMALS):
            return format_significant(value, 1, sign)
        return f"{value:{sign},.{decimals}f}"

    def format_amount(self, value: float) -> str:
        return self.format_value(value) + self.unit_suffix

    def format_exact_amount(self, value: float) -> str:
        """An amount that the user passed as an option, unrounded."""
        return format_significant(value * self.display_factor, 10, ",") + self.unit_suffix

    def format_mean(self, value: float | None) -> str:
        return "" if value is None else self.format_value(value) + ("%" if self.is_binary else "")

    def format_range(self, low: float, high: float) -> str:
        return f"{self.format_value(low, True)} to {self.format_value(high, True)}"

    def format_estimate_cell(self, estimate: Estimate | None) -> Cell:
        if estimate is None:
            return "no estimate"
        interval = self.format_range(estimate.low, estimate.high)
        return AnnotatedCell(self.format_value(estimate.value, True), interval)

    def format_estimate(self, estimate: Estimate | None) -> str:
        """An estimate with its unit and confidence interval, for use in a sentence."""
        if estimate is None:
            return "no estimate"
        value = self.format_value(estimate.value, True) + self.unit_suffix
        interval = self.format_range(estimate.low, estimate.high)
        return f"{value} ({self.confidence_level} CI {interval})"

    def describe_effect(self, arm: str | None, effect: Estimate) -> str:
        """A clause that states a direction only if the confidence interval excludes zero."""
        control = "" if arm is None else f", compared with {self.control}"
        if effect.low <= 0 <= effect.high:
            return (
                f"{self.format_arm(arm)} made no clear difference to {self.outcome}: "
                f"{self.format_value(effect.value, True)}{self.unit_suffix} "
                f"({self.interval_name} {self.format_range(effect.low, effect.high)}){control}"
            )
        low, high = map(self.format_value, sorted([abs(effect.low), abs(effect.high)]))
        verb = "raised" if effect.low > 0 else "lowered"
        return (
            f"{self.format_arm(arm)} {verb} {self.outcome} by "
            f"{self.format_amount(abs(effect.value))} "
            f"({self.interval_name} {low} to {high}){control}"
        )


def create_formatter(result: ResultRecord) -> StudyFormatter:
    """A formatter whose precision matches the main estimate of `result`."""
    if isinstance(result, FindingsRecord):
        return StudyFormatter(result.about, result.best.effect or result.overall)
    if isinstance(result, EffectRecord):
        return StudyFormatter(result.about, result.arms[0].supported.effect)
    return StudyFormatter(result.about)
