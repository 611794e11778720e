"""The verdict on each claim, and the tables that show verdicts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import pandas as pd

from mrcrepro.config.settings import load_settings
from mrcrepro.experiments import catalogue, idm, saccl
from mrcrepro.experiments.study import NotRun
from mrcrepro.report import published, surveys, tables
from mrcrepro.report.checks import CheckResult
from mrcrepro.report.contrasts import Claim, build_claims
from mrcrepro.report.export import ReportTable
from mrcrepro.report.results import StudyResults, find_result
from mrcrepro.report.scale import Scale
from mrcrepro.report.statistics import IntervalEstimate
from mrcrepro.runner.store import ResultStore


class Verdict(StrEnum):
    """The six verdicts, and the two reasons to give none."""

    SUPPORTED = "supported"
    REVERSED = "reversed"
    SMALLER = "smaller than published"
    INCONCLUSIVE = "inconclusive"
    NOT_TESTED = "not tested"
    NOT_RUN = "not run"
    DEMO = "none: a demo"
    ONE_SEED = "none: one seed"


VERDICT_MARKS = {
    Verdict.SUPPORTED: "🟢",
    Verdict.REVERSED: "🔴",
    Verdict.SMALLER: "🟠",
    Verdict.INCONCLUSIVE: "🔵",
    Verdict.NOT_TESTED: "⚪",
}


@dataclass(frozen=True)
class ClaimResult:
    """A claim, its estimate as a fraction, and the results of its whole study."""

    claim: Claim
    estimate: IntervalEstimate | NotRun
    results: StudyResults

    @cached_property
    def scale(self) -> Scale:
        """The scale of the runs behind `estimate`."""
        return self.results.select_paired_runs(self.claim.weights).get_scale()

    @cached_property
    def checks(self) -> list[CheckResult]:
        """The claim's manipulation checks, or none if it was not run."""
        return [] if isinstance(self.estimate, NotRun) else [check(self.results) for check in self.claim.checks]

    @property
    def verdict(self) -> Verdict:
        """The first verdict whose condition holds."""
        if isinstance(self.estimate, NotRun):
            return Verdict.NOT_RUN
        if self.results.settings.profile == "demo":
            return Verdict.DEMO
        if not self.claim.has_verdict:
            return Verdict.ONE_SEED
        if not all(check.passed for check in self.checks):
            return Verdict.NOT_TESTED
        if self.estimate.low > 0:
            return Verdict.SUPPORTED
        if self.estimate.high < 0:
            return Verdict.REVERSED
        if self.claim.published is not None and 100 * self.estimate.high < self.claim.published:
            return Verdict.SMALLER
        return Verdict.INCONCLUSIVE


class VerdictTable(ReportTable):
    """A table whose `verdict` column has colored marks in HTML and Markdown. LaTeX and spreadsheets get plain text."""

    def _repr_html_(self) -> str:
        return self._add_marks()._repr_html_()

    def to_markdown(self) -> str:
        return self._add_marks().to_markdown()

    def _add_marks(self) -> ReportTable:
        marked = {verdict.value: f"{mark} {verdict}" for verdict, mark in VERDICT_MARKS.items()}
        return ReportTable(self.frame.replace({"verdict": marked}), self.caption)


def judge(studies: Mapping[str, StudyResults]) -> list[ClaimResult]:
    """Evaluate every claim that `studies` bear on. Its keys are those of `catalogue.claim_studies`."""
    settings = next(iter(studies.values())).settings
    claim_results = []
    for claim in build_claims(settings):
        if results := studies.get(claim.study):
            estimate = results.estimate_contrast(claim.weights, claim.split, comparisons=claim.comparisons)
            claim_results.append(ClaimResult(claim, estimate, results))
    return claim_results


def evaluate_paper_claims(store: ResultStore) -> list[ClaimResult]:
    """Evaluate the claims whose runs of the `paper` profile are in `store`. Nothing is computed."""
    settings = load_settings("paper")
    studies = catalogue.claim_studies(settings)
    # The keys of XLNet and RoBERTa need the network, so they are computed only if the study's baseline is stored.
    if isinstance(find_result(idm.build_bert_spec(settings, 0), store), NotRun):
        del studies["models"]
    claim_results = judge({name: StudyResults.from_store(study, settings, store) for name, study in studies.items()})
    return [result for result in claim_results if result.verdict != Verdict.NOT_RUN]


def add_paper_scale(claim_results: Sequence[ClaimResult]) -> list[ClaimResult]:
    """Prepend the same studies' stored results at paper scale, unless `claim_results` are those already."""
    results = claim_results[0].results
    if results.settings == load_settings("paper"):
        return list(claim_results)
    studies = {result.claim.study for result in claim_results}
    paper_results = [result for result in evaluate_paper_claims(results.store) if result.claim.study in studies]
    return [*paper_results, *claim_results]


def sort_claim_results(claim_results: Iterable[ClaimResult]) -> list[ClaimResult]:
    """Order primary claims by paper, then exploratory ones, then those not run; paper scale first within each."""
    claim_results = list(claim_results)
    papers = list(dict.fromkeys(result.claim.paper for result in claim_results))
    return sorted(
        claim_results,
        key=lambda result: (
            not result.claim.is_primary,
            papers.index(result.claim.paper) if result.claim.is_primary else result.verdict == Verdict.NOT_RUN,
            result.results.settings.profile != "paper",
        ),
    )


def name_scales(claim_results: Iterable[ClaimResult]) -> dict[Scale, str]:
    """Return a distinct name for each scale that has an estimate. Scales with equal names are numbered."""
    names = {}
    counts = Counter[str]()
    for scale in dict.fromkeys(result.scale for result in claim_results if result.verdict != Verdict.NOT_RUN):
        counts[scale.name] += 1
        names[scale] = scale.name if counts[scale.name] == 1 else f"{scale.name} ({counts[scale.name]})"
    return names


def format_scale_legend(scale_names: Mapping[Scale, str]) -> str:
    """Return the sentence that defines each name of `name_scales`."""
    return " ".join(str(Scale(name, scale.description)) for scale, name in scale_names.items())


def format_levels(claim_results: Iterable[ClaimResult]) -> str:
    """Return a sentence that gives the confidence level of each family of claims."""
    levels = {}
    for result in claim_results:
        if isinstance(result.estimate, IntervalEstimate):
            claim = result.claim
            family = f"{claim.paper}'s {claim.comparisons} primary claims" if claim.is_primary else "exploratory claims"
            levels[family] = tables.format_level(result.estimate.level)
    families = ", ".join(f"{level} for {family}" for family, level in levels.items())
    return f"Effects are in points of test accuracy; intervals are {families}." if levels else ""


def scorecard(claim_results: Sequence[ClaimResult]) -> ReportTable:
    """Return each claim's estimate, published effect, verdict, manipulation check and scale."""
    claim_results = sort_claim_results(claim_results)
    scale_names = name_scales(claim_results)
    rows = []
    for result in claim_results:
        claim = result.claim
        row = {"role": "primary" if claim.is_primary else "exploratory", "published": _format_published(claim)}
        if isinstance(result.estimate, NotRun):
            row |= {"ours": "", "verdict": f"{Verdict.NOT_RUN}: {result.estimate.reason}"}
        else:
            failed_checks = [check for check in result.checks if not check.passed]
            row |= {
                "ours": tables.points(result.estimate, "+"),
                "verdict": result.verdict.value,
                "manipulation check": "; ".join(check.measurement for check in failed_checks or result.checks),
                "detectable": f"{100 * result.estimate.minimum_detectable_effect:.1f}",
                "seeds": str(result.estimate.seed_count),
                "scale": scale_names[result.scale],
            }
        rows.append(row)
    frame = pd.DataFrame(rows, index=[result.claim.text for result in claim_results], dtype=object)
    notes = [format_levels(claim_results)]
    if scale_names:
        notes.append('"Detectable" is the minimum detectable effect at 80% power. A verdict holds at its scale only.')
    return VerdictTable(frame, " ".join([*notes, format_scale_legend(scale_names)]).strip())


def build_claim_frame(claim_results: Sequence[ClaimResult]) -> pd.DataFrame:
    """Return a row for each claim that was run, in the scorecard's order, with effects in points.

    The columns are `claim`, `is_primary`, `scale`, `verdict`, `effect`, `low`, `high` and `published`.
    """
    claim_results = sort_claim_results(claim_results)
    scale_names = name_scales(claim_results)
    rows = [
        {
            "claim": result.claim.text,
            "is_primary": result.claim.is_primary,
            "scale": scale_names[result.scale],
            "verdict": result.verdict.value,
            "effect": 100 * result.estimate.value,
            "low": 100 * result.estimate.low,
            "high": 100 * result.estimate.high,
            "published": result.claim.published,
        }
        for result in claim_results
        if isinstance(result.estimate, IntervalEstimate)
    ]
    return pd.DataFrame(rows).astype({"published": float})


def at_paper_scale(store: ResultStore) -> ReportTable:
    """Return the scorecard of the `paper` profile's stored results. Nothing is computed."""
    if claim_results := evaluate_paper_claims(store):
        return scorecard(claim_results)
    return ReportTable.from_rows(
        {"every claim": {"verdict": Verdict.NOT_RUN.value}}, "No claim has all its runs at paper scale."
    )


def load_paper_curricula(store: ResultStore) -> StudyResults:
    """Return the stored results of the `paper` profile's curricula."""
    settings = load_settings("paper")
    return StudyResults.from_store(saccl.curricula(settings), settings, store)


def c3_at_paper_scale(store: ResultStore) -> ReportTable:
    """Return the `paper` profile's stored dev and test accuracies on C3, beside SACCL's. Nothing is computed."""
    return tables.compare_with_table_3(load_paper_curricula(store))


def on_the_data(survey: StudyResults) -> ReportTable:
    """Return the claims about C3's counts and lengths, which need no training."""
    if survey.settings.reading.data != "c3" or survey.settings.reading.questions:
        return ReportTable.from_rows(
            {"C3's counts and lengths": {"verdict": "not run: this needs all of C3"}}, survey.scale
        )
    counts = surveys.counts(survey).frame
    pairs = {"C3's documents": (counts.loc["all", "published documents"], counts.loc["all", "documents"])}
    for split in counts.index:
        pairs[f"C3's questions, {split}"] = (counts.loc[split, "published questions"], counts.loc[split, "questions"])
    percentages = surveys.compute_overflow_percentages(survey)
    stated_percent = published.numbers("saccl_length").iloc[0, 0]
    for text, method in (
        ("Training documents over 512, as worded", "documents, in characters"),
        ("The same, counted by question", "questions, by their document's characters"),
    ):
        pairs[text] = (f"{stated_percent:.1f}%", f"{percentages[method]:.1f}%")
    rows = {
        text: {"published": stated, "ours": measured, "verdict": "matches" if stated == measured else "differs"}
        for text, (stated, measured) in pairs.items()
    }
    return ReportTable.from_rows(rows, survey.scale)


def _format_published(claim: Claim) -> str:
    if claim.published is None:
        return ""
    return f"{claim.published:+.2f}" + ("" if claim.stated is None else f" (stated {claim.stated:+.2f})")
