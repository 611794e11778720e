"""Verification of shipped results: exact checks of what a run trained on, its first losses, and its recomputed table.

docs/verification.md describes each check, and the measurements behind the tolerances.
"""

import json
import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from mrcrepro.config.specs import FineTuneSpec, PretrainSpec, RunSpec
from mrcrepro.runner import tasks
from mrcrepro.runner.keys import compute_key
from mrcrepro.runner.planning import PlannedRun
from mrcrepro.runner.store import InvalidResultError, ResultStore, RunResult, load_result, read_result
from mrcrepro.utils import paths, process
lazy from mrcrepro.runner.replay import Replay, replay_run

EARLY_STEP_COUNT = 3
# About three times the largest differences measured between bfloat16 and float32.
EARLY_LOSS_TOLERANCE = 0.0025
MASKED_LM_LOSS_TOLERANCE = 0.025
# Other hardware rounds differently, and a complete training amplifies the difference as another seed would.
ACCURACY_TOLERANCE = 0.02
STANDARD_ERRORS = 3
MIN_AGREEMENT = 0.7
SCORE_COLUMNS = "choice|probability"
RELEASED_DIGESTS_PATH = paths.PACKAGE_DIRECTORY / "released_digests.json"


class Check(NamedTuple):
    """One comparison. `agrees` is None if it could not be made, and `outcome` then gives the reason."""

    name: str
    agrees: bool | None
    outcome: str


@dataclass(frozen=True)
class VerificationResult:
    """The checks of one result."""

    checks: list[Check]

    @property
    def agrees(self) -> bool:
        """Whether no check failed."""
        return all(check.agrees is not False for check in self.checks)

    @property
    def detail(self) -> str:
        """Every check's name and outcome, with the failed ones first."""
        checks = sorted(self.checks, key=lambda check: check.agrees is not False)
        return "; ".join(f"{check.name} {check.outcome}" for check in checks)


def verify_results(
    runs: Iterable[PlannedRun], root: Path, *, quick: bool = False
) -> Iterator[tuple[PlannedRun, VerificationResult]]:
    """Yield each of the shipped `runs` with its checks. Unless `quick`, train it in a temporary store under `root`.

    Each run reads the shipped tables of its dependencies, so a difference does not propagate to dependent runs.
    """
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="verify-", dir=root, ignore_cleanup_errors=True) as directory:
        temporary_store = ResultStore(Path(directory))
        for run in runs:
            yield run, VerificationResult(_verify_run(run, temporary_store, quick=quick))


def _verify_run(run: PlannedRun, store: ResultStore, *, quick: bool) -> list[Check]:
    assert run.spec is not None
    assert run.key is not None
    try:
        stored = load_result(paths.SHIPPED_DIRECTORY / run.key)
    except InvalidResultError as error:
        return [Check("key and checksum", False, f"fail: {error}")]
    checks = [Check("key and checksum", True, "match")]
    # The order of floating-point sums depends on the number of threads.
    with process.limit_threads(stored.record.get("hardware", {}).get("threads")):
        if isinstance(run.spec, FineTuneSpec | PretrainSpec):
            step_count = 0 if find_early_loss_obstacle(run.spec, stored) else get_early_losses(stored)[-1][0]
            checks += compare_with_replay(run.spec, stored, replay_run(run.spec, store, step_count))
            if quick or not VerificationResult(checks).agrees:
                return [*checks, Check("table", None, "not recomputed")]
        return [*checks, compare_tables(stored, _recompute_result(run.spec, run.label, store))]


def compare_with_replay(spec: FineTuneSpec | PretrainSpec, stored: RunResult, replay: Replay) -> list[Check]:
    """Return the checks of `stored` that need no complete training of `spec`."""
    updates = stored.record["updates"]
    has_step_count = updates <= replay.num_steps if spec.recipe.patience else updates == replay.num_steps
    step_outcome = "matches" if has_step_count else f"is {updates}, but the schedule has {replay.num_steps}"
    return [
        _compare_with_history(stored),
        Check("step count", has_step_count, step_outcome),
        _compare_digests(stored, replay),
        _compare_early_losses(spec, stored, replay),
    ]


def _compare_with_history(stored: RunResult) -> Check:
    """Check that the table's dev accuracy is that of the best evaluation in the record."""
    name = "dev accuracy"
    dev = stored.table[stored.table["split"] == "dev"]
    if not stored.record["dev"] or dev.empty:
        return Check(name, None, "not recorded")
    actual = float(np.mean(dev["choice"] == dev["answer"]))
    expected = max(accuracy for _, accuracy in stored.record["dev"])
    if math.isclose(actual, expected):
        return Check(name, True, "matches the record")
    return Check(name, False, f"is {actual:.2%} in the table, but {expected:.2%} in the record")


def find_digests(stored: RunResult) -> tuple[dict[str, str] | None, str]:
    """Return the digests that `stored` should have, or None, and the name of the check, which gives their origin.

    Format 1 recorded none. For shipped results in that format, the first release's code computed them afterwards.
    """
    recorded_digests = stored.record.get("digests")
    if not recorded_digests and (released_digests := _load_released_digests().get(stored.directory.name)):
        return released_digests, "the first release's digests"
    return recorded_digests, "digests"


@cache
def _load_released_digests() -> dict[str, dict[str, str]]:
    return json.loads(RELEASED_DIGESTS_PATH.read_bytes())


def _compare_digests(stored: RunResult, replay: Replay) -> Check:
    expected, name = find_digests(stored)
    if not expected:
        return Check(name, None, "not recorded")
    if differing_names := [part for part, digest in replay.digests.items() if expected.get(part) != digest]:
        return Check(name, False, f"differ for the {' and '.join(differing_names)}")
    return Check(name, True, "of schedule, masks and inputs match")


def find_early_loss_obstacle(spec: FineTuneSpec | PretrainSpec, stored: RunResult) -> str | None:
    """Return the reason that the first losses of `spec` cannot be compared with `stored`, or None if they can."""
    streams = spec.model.streams if isinstance(spec, FineTuneSpec) else [spec.stream]
    if not stored.record["loss"]:
        return "the run has no steps"
    if any(stream.pretraining for stream in streams):
        return "the pre-trained weights are not shipped"
    if any(stream.dropout for stream in streams):
        return "dropout differs between machines"
    return None


def get_early_losses(stored: RunResult) -> list[tuple[int, float]]:
    """Return the first (step, mean loss since the previous point) pairs of `stored`: at least one, if it has steps."""
    points = list(enumerate(stored.record.get("early_losses", ()), 1)) or stored.record["loss"]
    return [(step, loss) for index, (step, loss) in enumerate(points) if step <= EARLY_STEP_COUNT or not index]


def _compare_early_losses(spec: FineTuneSpec | PretrainSpec, stored: RunResult, replay: Replay) -> Check:
    if obstacle := find_early_loss_obstacle(spec, stored):
        return Check("early losses", None, f"not compared ({obstacle})")
    start = 0
    difference = 0.0
    for end, loss in get_early_losses(stored):
        # np.maximum propagates NaN, which then fails the comparison.
        difference = np.maximum(difference, abs(fmean(replay.losses[start:end] or [math.nan]) - loss))
        start = end
    has_masked_lm_head = isinstance(spec, PretrainSpec) or spec.model.has_masked_lm_head
    tolerance = MASKED_LM_LOSS_TOLERANCE if has_masked_lm_head else EARLY_LOSS_TOLERANCE
    outcome = f"differ by up to {difference:.4f} (tolerance {tolerance:g})"
    return Check(f"first {start} losses", bool(difference <= tolerance), outcome)


def compare_tables(stored: RunResult, recomputed: RunResult) -> Check:
    """Require equal results on the same CPU and versions, and accuracy within the tolerance otherwise."""
    name = "recomputed table"
    # A format 1 result has a subset of the columns of format 2.
    expected = stored.table.filter(recomputed.table.columns)
    actual = recomputed.table.filter(expected.columns)
    if expected.equals(actual) and stored.record.get("dev") == recomputed.record.get("dev"):
        return Check(name, True, "identical")
    score_columns = expected.filter(regex=SCORE_COLUMNS).columns
    has_same_questions = expected.drop(columns=score_columns).equals(actual.drop(columns=score_columns))
    if "choice" not in expected or not has_same_questions:
        return Check(name, False, "has different questions or counts")

    agreement = float(np.mean(expected["choice"] == actual["choice"]))
    is_same_machine = all(stored.record.get(key) == recomputed.record.get(key) for key in ("hardware", "versions"))
    # A GPU accumulates the attention gradient in a nondeterministic order.
    if is_same_machine and stored.record["hardware"]["device"] == "cpu":
        return Check(name, False, f"not identical on the same hardware and versions ({agreement:.1%} of choices agree)")

    expected_correct = (expected["choice"] == expected["answer"]).astype(int)
    actual_correct = (actual["choice"] == actual["answer"]).astype(int)
    by_split: pd.DataFrame = (actual_correct - expected_correct).groupby(expected["split"]).agg(["mean", "sem"])
    accuracy_change = by_split["mean"].abs()
    tolerance = np.maximum(ACCURACY_TOLERANCE, STANDARD_ERRORS * by_split["sem"].fillna(0))
    agrees = bool((accuracy_change <= tolerance).all()) and agreement >= MIN_AGREEMENT
    cause = "a GPU" if is_same_machine else "other hardware or versions"
    detail = f"accuracy moved by up to {100 * accuracy_change.max():.1f} points, and {agreement:.1%} of choices agree"
    return Check(name, agrees, f"on {cause}: {detail}")


def _recompute_result(spec: RunSpec, label: str, store: ResultStore) -> RunResult:
    for dependency in spec.get_dependencies():
        if isinstance(dependency, PretrainSpec):
            tasks.execute_run(dependency, store, f"pre-training for {label}")
    tasks.execute_run(spec, store, label)
    directory = store.results_directory / compute_key(spec)
    # Move the result out of the store, so that later runs read the shipped table. Pre-training stays for its weights.
    if not isinstance(spec, PretrainSpec):
        directory = directory.rename(store.root / directory.name)
    result = read_result(directory)
    assert result is not None
    return result
