"""What a run found, in a few plain paragraphs. Every number and every yes or no comes from claims.parquet."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from infocurve.report.summaries import listed
from infocurve.report.tables import interval, number
from infocurve.studies.aggregates import fewer_runs
from infocurve.studies.catalogue import CLAIMS
from infocurve.studies.curvature import crossing, sharp_direction
from infocurve.studies.verdicts import INCONCLUSIVE, NOT_MEASURED, NOT_REPRODUCED, REPRODUCED, WORST_FIRST

FULL_SIZE = "From the published scale"


@dataclass(frozen=True)
class Brief:
    """A finding at its shortest: one claim in plain words, one number, and whether the claim held."""

    claim: str
    statement: str
    measured: str
    verdict: str
    reservation: str  # what a reader of the verdict alone would get wrong, or empty


@dataclass(frozen=True)
class Paragraph:
    headline: str
    text: str
    basis: str  # whether the runs behind it are the published scale's, or how they fall short
    claims: list[str]
    brief: Brief


@dataclass
class _Rows:
    """Looks rows up, and remembers which it has given."""

    claims: pd.DataFrame
    used: list[Any] = field(default_factory=list)

    def __call__(self, claim: str, measure: str = "", variant: str = "", case: str = "") -> Any:
        """Return the measured row whose statistic starts so; of several, the deciding one, or the last."""
        rows = self.claims
        rows = rows[(rows.claim == claim) & (rows.variant == variant) & rows.value.notna()]
        rows = rows[rows.measure.str.startswith(measure) & rows.case.str.endswith(case)]
        if not variant and self.primary(claim).note.any():
            # A claim whose verdict is withheld has none for its parts either.
            rows = rows.assign(verdict=INCONCLUSIVE)
        self.used += rows.sort_values("decides", kind="stable").tail(1).itertuples()
        return self.used[-1] if len(rows) else None

    def primary(self, *claims: str) -> pd.DataFrame:
        return self.claims[self.claims.claim.isin(claims) & (self.claims.role == "primary")]

    def outcome(self, claim: str) -> str:
        self.used += self.primary(claim).itertuples()
        return _outcome(self.used[-1])

    def brief(self, claim: str, statement: str, measured: str, reservation: str = "") -> Brief:
        """Return a claim in brief, with its own verdict."""
        return Brief(claim, statement, measured, self.primary(claim).verdict.iloc[0], reservation)

    def says(self, *claims: str, yes: str, no: str, whether: str) -> str:
        """Choose by the claims' worst verdict. `whether` finishes the sentence for one that is undecided."""
        worst = min(self.primary(*claims).verdict, key=WORST_FIRST.index)
        return {REPRODUCED: yes, NOT_REPRODUCED: no}.get(worst, f"These runs can't tell whether {whether}.")


def _outcome(row: Any) -> str:
    return {REPRODUCED: "holds", NOT_REPRODUCED: "fails"}.get(row.verdict, "is undecided")


def findings(claims: pd.DataFrame, experiments: pd.DataFrame) -> list[Paragraph]:
    """Return a paragraph for each subject whose experiments were run."""
    paragraphs = []
    for subject in _shape, _path, _endings, _stopping, _sharpness, _width:
        rows = _Rows(claims)
        if parts := list(subject(rows)):
            headline, *sentences = (part for part in parts if isinstance(part, str))
            (brief,) = (part for part in parts if isinstance(part, Brief))
            names = list(dict.fromkeys(row.claim for row in rows.used))
            deciding = claims[claims.claim.isin(names) & claims.role.isin(["primary", "required"])]
            basis = _basis(pd.concat([deciding, claims.loc[[row.Index for row in rows.used]]]), experiments)
            paragraphs.append(Paragraph(headline, " ".join(sentences), basis, names, brief))
    return paragraphs


def undecided(claims: pd.DataFrame) -> dict[str, str]:
    """Return each claim that has no verdict, with the reason."""
    statements, reasons = {claim.name: claim.statement for claim in CLAIMS if claim.tallied}, {}
    deciding = claims[claims.claim.isin(statements) & claims.role.isin(["primary", "required"])]
    for row in deciding[(deciding.role == "primary") & (deciding.verdict == INCONCLUSIVE)].to_dict("records"):
        own = deciding[deciding.claim == row["claim"]]
        reasons[f"{statements[row['claim']]} ({row['claim']})"] = _why_undecided(row, own)
    return reasons


def _why_undecided(primary: dict[Any, Any], deciding: pd.DataFrame) -> str:
    if absent := list(deciding.experiment[deciding.measure == NOT_MEASURED]):
        return f"Not yet run: {listed(absent)}."
    short = f" It rests on {primary['experiment']}: {primary['caveat']}." * bool(primary["caveat"])
    if primary["note"]:
        return f"{primary['note']}{short}"
    if pd.isna(primary["low"]):
        return f"Too few runs count.{short}"
    passed = int((deciding.verdict == REPRODUCED).sum())
    statistic = primary["measure"] + f", {primary['control_name']}," * bool(primary["control_name"])
    return (
        f"It passes {passed} of its {len(deciding)} tests. "
        * bool(passed)
        + f"{statistic} is {number(primary['value'])} {interval(primary['low'], primary['high'])} for"
        f" {primary['case'].replace(', p =', ' at noise')}, which straddles the limit of"
        f" {number(primary['threshold'])}.{short}"
    )


def _basis(rows: pd.DataFrame, experiments: pd.DataFrame) -> str:
    """Say that these rows come from the published scale, or what their experiments lack."""
    lacking: dict[str, list[str]] = {}
    for name, own in rows.groupby("experiment", sort=False):
        listing = experiments[(experiments.experiment == name) | (experiments.family == name)]
        fewer = [fewer_runs(each["runs"], each["published_runs"]) for each in listing.to_dict("records")]
        absent = ["not run"] * int((own.measure == NOT_MEASURED).any())
        if parts := dict.fromkeys(filter(None, [*"; ".join(own.caveat).split("; "), *fewer, *absent])):
            lacking.setdefault(", ".join(parts), []).append(str(name))
    short = "; ".join(f"{listed(names)}: {what}" for what, names in lacking.items())
    deciding = set(rows.experiment[rows.role.isin(["primary", "required"])])
    if any(deciding.intersection(names) for names in lacking.values()):
        return f"Short of the published scale. {short}"
    return FULL_SIZE + f", except {short}" * bool(short)


def _amount(row: Any, digits: int = 2, unit: str = "", times: float = 1, sign: str = "") -> str:
    value, low, high = (
        f"{times * each:{sign},.{digits}f}".replace("-", "−") for each in (row.value, row.low, row.high)
    )
    return f"{value}{unit}" + f" [{low}, {high}]" * bool(pd.notna(row.low))


def _percent(row: Any, digits: int = 0, sign: str = "") -> str:
    return _amount(row, digits, "%", 100, sign)


def _noise(row: Any) -> str:
    return f"with {float(row.case.rpartition('= ')[2]):.0%} wrong labels"


def _shape(rows: _Rows) -> Iterator[str | Brief]:
    if not (peak := rows("P2", "Peak of the mean H(ŷ|y) by stage", case="= 0")):
        return
    yield rows.says(
        "P2",
        yes="While a network learns, its predictions first scatter and then gather, as the first paper says.",
        no="A network's predictions don't first scatter and then gather, as the first paper says they do.",
        whether="a network's predictions first scatter and then gather",
    )
    yield (
        "On three spirals with clean labels, their entropy within a class peaks"
        f" {_amount(peak, unit=' nats')} above its first and last values."
    )
    glorot = rows("P2", variant="Glorot init")
    fails_with_glorot = glorot and glorot.verdict == NOT_REPRODUCED
    if fails_with_glorot:
        yield "That fails with Glorot's initialisation in place of PyTorch's."
    yield rows.brief(
        "P2",
        "While a network learns, its predictions first scatter and then gather.",
        f"On clean spirals, the scatter peaks {peak.value:.2f} nats above its first and last values.",
        "With Glorot's initialisation it fails." if fails_with_glorot else "",
    )
    mean = rows("P7", "Largest rise of the mean")
    if mean and (own := rows("P7", "Largest rise of a single", case=mean.case)):
        yield (
            f"The claim that the true error only falls {rows.outcome('P7')} on average: {_noise(mean)}, the"
            f" converged runs' mean rises by {_amount(mean, 1, ' points', 100)}, but a single run by"
            f" {_amount(own, 1, '', 100)}."
        )


def _path(rows: _Rows) -> Iterator[str | Brief]:
    line, chain = (
        rows("P3", "Largest distance of a run to the nearest", case="= 0"),
        rows("P4", "Largest", case="= 0"),
    )
    if not (line and chain):
        return
    yield rows.says(
        "P3",
        yes="Learning stays near the shortest path that the first paper describes.",
        no="Learning does not take the shortest path that the first paper describes.",
        whether="learning takes the shortest path",
    )
    yield (
        "The confusion matrix should move in a straight line, from always naming one class to always being"
        f" right. It strays from that line by {_percent(line)} of the test examples. The paper's model, the"
        f" α-chain, misses the entropy by up to {_percent(chain)} of its range."
    )
    yield rows.brief(
        "P3",
        "Learning takes a straight path, from always naming one class to always being right.",
        f"It strays from that path by {line.value:.0%} of the test examples.",
    )


def _endings(rows: _Rows) -> Iterator[str | Brief]:
    over, under = rows("P9", "Largest Fano gap"), rows("P8", "Rank correlation")
    if not (over and under):
        return
    yield rows.says(
        "P8",
        "P9",
        yes="Networks that overfit random label noise spread their errors evenly, as the first paper says."
        " Underfitted ones don't.",
        no="How evenly the errors fall does not tell overfitting from underfitting.",
        whether="overfitted networks err more evenly than underfitted ones",
    )
    yield (
        f"A network that memorises wrong labels stays within {_amount(over, 3, ' nats')} of even errors"
        " (Fano's bound), beyond sampling noise. On clean labels, a weight penalty that causes underfitting"
        f" has a rank correlation of {_amount(under)} with the distance from that bound."
    )
    yield rows.brief(
        "P9",
        "A network that memorises random wrong labels spreads its errors evenly over the classes.",
        f"It stays within {over.value:.3f} nats of even errors, beyond sampling noise.",
    )
    if converged := rows("P6", "Share of runs that converge"):
        yield (
            f"The claim that training ends on the bound {rows.outcome('P6')} when every run and noise level"
            f" counts. The paper keeps only runs that converge: {_percent(converged)} of ours,"
            f" {_noise(converged)}."
        )


def _stopping(rows: _Rows) -> Iterator[str | Brief]:
    near, gain = rows("C1", "Share of crossings within"), rows("C1", "Mean relative excess")
    if not (near and gain):
        return
    beats = {REPRODUCED: "beats", NOT_REPRODUCED: "does not beat"}.get(gain.verdict, "may or may not beat")
    finds = {REPRODUCED: "mostly finds", NOT_REPRODUCED: "mostly misses"}.get(near.verdict, "may miss")
    yield f"The second paper's stopping point, said to be the best step, {finds} it. It {beats} a fixed step."
    cost = rows("C1", f"Mean excess error of {crossing.CROSSING}")
    yield (
        "The paper stops a regression network once it fits its noisy data as well as the true function."
        f" It stops within 20% of the best step in {_percent(near)} of runs. Its test error averages"
        f" {_percent(cost or gain, 1)} above the least, against {gain.control:.1%} at the best fixed step."
    )
    yield rows.brief(
        "C1",
        "The best step to stop at is when a network fits its noisy data as well as the true function does.",
        f"That is close to the best step in {near.value:.0%} of runs.",
        f"It {beats} a fixed step.",
    )
    ridge, constant = (
        rows("C1", f"Share of crossings that lose to {rule}") for rule in (crossing.RIDGE, crossing.CONSTANT)
    )
    if ridge and constant:
        yield (
            f"Ridge regression beats it in {_percent(ridge)} of runs, and a constant prediction beats it in"
            f" {_percent(constant)}."
        )


def _sharpness(rows: _Rows) -> Iterator[str | Brief]:
    moved, alike = rows("C2", "Absolute relative change of λ₁, at"), rows("C2", sharp_direction.ALIKE)
    centred = rows("C2", "Absolute relative change of λ₁, at", crossing.CENTRED.name)
    if not (moved and alike and centred):
        return
    explained = moved.verdict == REPRODUCED and centred.verdict == NOT_REPRODUCED and alike.low > 0.95
    yield (
        "Noise leaves the loss's sharpest curvature alone, as the second paper says, but that is no sign"
        " that it carries the signal."
        if explained
        else "These runs don't show why noise would leave the loss's sharpest curvature alone."
    )
    yield (
        "That curvature belongs to shifting all outputs alike, and a formula that ignores the targets gives"
        f" it to within {_percent(rows('C2', sharp_direction.MISFIT), 2)}. Adding noise to the targets at"
        f" first moves it by {_percent(moved, 2)}. With that shift removed, the sharpest moves by"
        f" {_percent(centred)}."
    )
    yield rows.brief(
        "C2",
        "Noise in the targets leaves the loss's sharpest curvature alone.",
        f"Adding noise at first moves it by {moved.value:.2%}.",
        "That is no sign that it carries the signal." if explained else "",
    )
    if lower := rows("C3", "Relative change of λ₂…λ₅, at"):
        yield (
            f"The claim that the next four curvatures fall {rows.outcome('C3')}: at first they change by"
            f" {_percent(lower, sign='+')}."
        )
    if ordered := rows("C3", variant="λ ordered by magnitude"):
        yield f"If curvatures are ranked ignoring their sign, it {_outcome(ordered)}."


def _width(rows: _Rows) -> Iterator[str | Brief]:
    every, sharp = (
        rows("C6", "Rank correlation within", variant) for variant in ("", "the 50 sharpest directions alone")
    )
    if not (every and sharp):
        return
    mostly = ", but mostly along its flat directions" * bool(
        sharp.high < every.low and sharp.verdict != REPRODUCED
    )
    yield rows.says(
        "C6",
        yes=f"As a network fits its noisy data, the loss's basin widens, as the second paper argues{mostly}.",
        no="The loss's basin does not widen as a network fits its noisy data.",
        whether="the loss's basin widens as a network fits its noisy data",
    )
    yield (
        "A basin is wide where the loss curves little. Width and fit have a rank correlation of"
        f" {_amount(every)} over all directions, and of {_amount(sharp)} over the 50 sharpest."
    )
    yield rows.brief(
        "C6",
        "As a network fits its noisy data, the loss's basin widens.",
        f"Width and fit have a rank correlation of {every.value:.2f}.",
        "It widens mostly along its flat directions." if mostly else "",
    )
    if len(rows.primary("C5")):
        yield f"The claim that the widest point is overfitted {rows.outcome('C5')}."
    if band := rows("C4", "Share of crossings inside"):
        yield (
            "The claim that the very sharpest directions are widest at the stopping point"
            f" {rows.outcome('C4')}: they are in {_percent(band)} of runs."
        )
