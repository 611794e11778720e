"""The top of the scorecard: the primary claims as a table and in generated sentences, and their secondary outcomes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mrcrepro.config.specs import FineTuneSpec
from mrcrepro.experiments.study import NotRun
from mrcrepro.report import checks, claims, published, tables
from mrcrepro.report.claims import ClaimResult, Verdict, VerdictTable
from mrcrepro.report.export import ReportTable
from mrcrepro.report.findings import join_words
from mrcrepro.report.results import StudyResults
from mrcrepro.report.scale import get_scale_overrides
from mrcrepro.report.statistics import IntervalEstimate

VERDICT_PHRASES = {
    Verdict.SUPPORTED: "{} raised accuracy",
    Verdict.REVERSED: "{} lowered accuracy",
    Verdict.SMALLER: "any gain from {} is smaller than published",
    Verdict.INCONCLUSIVE: "no effect of {} was detected (inconclusive)",
    Verdict.NOT_TESTED: "{} could not be tested, since a manipulation check failed",
    Verdict.NOT_RUN: "runs are missing for {}",
    Verdict.DEMO: "a demo gives no verdict on {}",
}


def select_primary(claim_results: Sequence[ClaimResult]) -> list[ClaimResult]:
    """Return the primary claims' results by paper, with paper scale first."""
    return claims.sort_claim_results(result for result in claim_results if result.claim.is_primary)


def build_summary_table(claim_results: Sequence[ClaimResult]) -> ReportTable:
    """Return the scorecard of the primary claims, indexed by paper."""
    primary_results = select_primary(claim_results)
    scorecard = claims.scorecard(primary_results)
    frame = scorecard.frame.drop(columns="role").reset_index(names="claim")
    frame.index = pd.Index([result.claim.paper for result in primary_results])
    columns = ["claim", "scale", "verdict", "ours", "published", "detectable", "seeds", "manipulation check"]
    note = '"Published" is against the paper\'s own baseline; "stated" is against a score that it quotes.'
    return VerdictTable(frame.reindex(columns=columns), f"{note} {scorecard.caption}")


def build_headline_table(claim_results: Sequence[ClaimResult]) -> ReportTable:
    """Return the main columns of `build_summary_table`, with a short caption, for the README."""
    table = build_summary_table(claim_results).only("claim", "scale", "verdict", "ours", "published", "seeds")
    return replace(table, caption=claims.format_levels(select_primary(claim_results)))


def describe_verdicts(claim_results: Sequence[ClaimResult]) -> str:
    """Return a Markdown list with the primary verdicts in words: one item for each paper and profile."""
    groups = defaultdict[tuple[str | None, str], list[ClaimResult]](list)
    for result in select_primary(claim_results):
        groups[result.claim.paper, result.results.settings.profile].append(result)
    items = []
    for (paper, profile), group in groups.items():
        treatments = defaultdict[Verdict, list[str]](list)
        for result in group:
            treatments[result.verdict].append(str(result.claim.treatment))
        phrases = [
            phrase.format(join_words(treatments[verdict], "or" if verdict == Verdict.INCONCLUSIVE else "and"))
            for verdict, phrase in VERDICT_PHRASES.items()
            if verdict in treatments
        ]
        items.append(f"- **{paper}, {profile} scale:** {'; '.join(phrases)}.{_describe_stated_gains(group)}")
    return "\n".join(items)


def describe_checks(claim_results: Sequence[ClaimResult]) -> str:
    """Return sentences on how many primary claims passed their manipulation checks, and which did not."""
    checked_results = [result for result in select_primary(claim_results) if result.checks]
    if not checked_results:
        return "No primary claim has the runs for a manipulation check."
    failed_results = [result for result in checked_results if not all(check.passed for check in result.checks)]
    sentence = f"Of {len(checked_results)} primary results, {len(checked_results) - len(failed_results)} passed"
    if not failed_results:
        return f"{sentence} every check."
    return f"{sentence} every check. A check failed for {_list_treatments(failed_results)}."


def describe_log_loss(claim_results: Sequence[ClaimResult]) -> str:
    """Return sentences on which primary treatments lower or raise test log-loss, by uncorrected 95% intervals."""
    groups = defaultdict[str, list[ClaimResult]](list)
    for result in select_primary(claim_results):
        estimate = result.results.estimate_contrast(result.claim.weights, outcome="log_loss")
        if isinstance(estimate, NotRun):
            continue
        if estimate.high < 0:
            groups["Log-loss is lower (better) with"].append(result)
        elif estimate.low > 0:
            groups["Log-loss is higher (worse) with"].append(result)
        else:
            groups["No change in log-loss was detected with"].append(result)
    sentences = [f"{prefix} {_list_treatments(group)}." for prefix, group in groups.items()]
    return " ".join(sentences) or "No primary claim was run."


def describe_exploratory(claim_results: Sequence[ClaimResult]) -> str:
    """Return sentences that count the exploratory claims by verdict, and name the supported and reversed ones."""
    groups = defaultdict[Verdict, list[str]](list)
    for result in claim_results:
        if not result.claim.is_primary:
            groups[result.verdict].append(f'"{result.claim.text}" ({result.results.settings.profile} scale)')
    counts = [f'{len(groups[verdict])} "{verdict}"' for verdict in Verdict if verdict in groups]
    if not counts:
        return "There are no exploratory claims."
    sentences = [f"The exploratory verdicts are {join_words(counts)}."]
    for verdict in (Verdict.SUPPORTED, Verdict.REVERSED):
        if verdict in groups:
            sentences.append(f"{verdict.capitalize()}: {join_words(groups[verdict])}.")
    return " ".join(sentences)


def describe_schedules(results: StudyResults) -> str:
    """Return a sentence on whether the curricula of `results` pass their manipulation check."""
    curriculum_arms = [arm for arm in results.finished_arms if arm != "baseline"]
    if not curriculum_arms:
        return "No curriculum was run."
    check = checks.check_schedules(results, curriculum_arms)
    if check.passed:
        return f"These runs follow the paper's schedule (the shortest has {check.measurement})."
    return (
        f"**These runs have a short schedule** (the shortest has {check.measurement}). The paper trains whole stages "
        "and then on all data, so they do not test its claims."
    )


def describe_learning_rate(results: StudyResults) -> str:
    """Return a sentence with the curricula's learning rate, and the best on dev among `saccl.learning_rates`."""
    learning_rate = results.settings.reading.with_curriculum_protocol().learning_rate
    sentence = f"The curricula and their baseline use a learning rate of {learning_rate:.1e}."
    if len(results.finished_arms) < 2:
        return sentence
    best_arm = max(results.finished_arms, key=lambda arm: np.mean(list(results.get_scores(arm, "dev").values())))
    return f"{sentence} Of the {len(results.finished_arms)} rates compared, the baseline is best on dev at {best_arm}."


def describe_table_3_gap(results: StudyResults) -> str:
    """Return sentences on how far each arm's dev and test accuracy lies from SACCL's Table 3."""
    table_3 = published.numbers("saccl_3")
    sentences = []
    for arm in results.finished_arms:
        if arm not in table_3.index:
            continue
        gaps = []
        for split in ("dev", "test"):
            estimate = results.estimate_accuracy(arm, split)
            assert isinstance(estimate, IntervalEstimate)
            gap = 100 * estimate.value - table_3.loc[arm, f"{split} EM"]
            gaps.append(f"{abs(gap):.1f} points {'lower' if gap < 0 else 'higher'} on {split}")
        sentences.append(f"Our {arm} is {' and '.join(gaps)} than the paper's.")
    return " ".join(sentences) or "No arm of Table 3 was run at this scale."


def build_checks_table(claim_results: Sequence[ClaimResult]) -> ReportTable:
    """Return every manipulation check of the primary claims, with its requirement and its measurement."""
    primary_results = select_primary(claim_results)
    scale_names = claims.name_scales(primary_results)
    rows = [
        (
            result.claim.text,
            scale_names[result.scale],
            check.requirement,
            check.measurement,
            "yes" if check.passed else "no",
        )
        for result in primary_results
        for check in result.checks
    ]
    frame = pd.DataFrame(rows, columns=["claim", "scale", "requirement", "measured", "passed"]).set_index("claim")
    return ReportTable(
        frame, "Schedules are the minimum over seeds; the other measurements are means over seeds, on dev."
    )


def build_secondary_table(claim_results: Sequence[ClaimResult]) -> ReportTable:
    """Return the primary claims' effects on accuracy at the last weights and on log-loss. They carry no verdict."""
    primary_results = [result for result in select_primary(claim_results) if result.verdict != Verdict.NOT_RUN]
    scale_names = claims.name_scales(primary_results)
    rows = []
    for result in primary_results:
        weights = result.claim.weights
        splits = ["dev", "test"] if _can_pool_dev(result) else ["test"]
        last_accuracy = result.results.estimate_contrast(weights, splits, outcome="last_accuracy")
        log_loss = result.results.estimate_contrast(weights, outcome="log_loss")
        assert isinstance(log_loss, IntervalEstimate)
        last_weights = "not recorded"
        if not isinstance(last_accuracy, NotRun):
            seeds = f"{last_accuracy.seed_count} seed{'s' if last_accuracy.seed_count > 1 else ''}"
            last_weights = f"{tables.points(last_accuracy, '+')} on {' and '.join(splits)}, {seeds}"
        log_loss_text = f"{log_loss.value:+z.3f} [{log_loss.low:+z.3f}, {log_loss.high:+z.3f}]"
        rows.append((result.claim.text, scale_names[result.scale], last_weights, log_loss_text))
    frame = pd.DataFrame(rows, columns=["claim", "scale", "accuracy at the last weights", "test log-loss"])
    caption = (
        "Treatment minus control, with uncorrected 95% intervals. Accuracy is in points. Log-loss is in nats at the "
        "best weights on dev, and lower is better."
    )
    return ReportTable(frame.set_index("claim"), caption)


def _list_treatments(claim_results: Sequence[ClaimResult]) -> str:
    """Name the treatments of primary `claim_results`, grouped by profile."""
    treatments = defaultdict[str, list[str]](list)
    for result in claim_results:
        treatments[result.results.settings.profile].append(str(result.claim.treatment))
    return ", and ".join(f"{join_words(names)} at {profile} scale" for profile, names in treatments.items())


def _can_pool_dev(result: ClaimResult) -> bool:
    """Whether dev chose nothing at the last weights: the settings are the papers', and no run stops early."""
    settings = result.results.settings
    has_paper_settings = settings.profile == "paper" and not get_scale_overrides(settings)
    arm_specs = [result.results.study.spec(arm) for arm in result.claim.weights]
    return has_paper_settings and all(
        isinstance(spec, FineTuneSpec) and spec.recipe.patience is None for spec in arm_specs
    )


def _describe_stated_gains(claim_results: Sequence[ClaimResult]) -> str:
    """Return a sentence that names the inconclusive claims whose interval lies below the paper's stated gain."""
    gains = [
        f"{result.claim.stated:+.2f} for {result.claim.treatment}"
        for result in claim_results
        if result.verdict == Verdict.INCONCLUSIVE
        and isinstance(result.estimate, IntervalEstimate)
        # One seed's interval omits the variance between seeds, so it rules nothing out.
        and result.estimate.seed_count > 1
        and result.claim.stated is not None
        and 100 * result.estimate.high < result.claim.stated
    ]
    return f" Our estimate rules out the stated {join_words(gains, 'and')}." if gains else ""
