"""The claims of both papers, and our own, each as a contrast between the arms of a study."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mrcrepro.config.settings import Settings
from mrcrepro.experiments import idm
from mrcrepro.report import checks, published
from mrcrepro.report.checks import CheckResult
from mrcrepro.report.results import StudyResults

SACCL = "SACCL"
BERT_IDM = "BERT-IDM"
# The arms that replace XLNet's where the second stream is a second BERT.
SUBSTITUTE_ARMS = {"Full": "Full, second BERT", "base + XLNet": "base + second BERT"}

Check = Callable[[StudyResults], CheckResult]


@dataclass(frozen=True)
class Claim:
    """The claim that a weighted sum of the arms' accuracies on `split` is above zero.

    Attributes:
        study: A key of `catalogue.claim_studies`.
        paper: The paper that makes the claim, or None for our own.
        published: The same contrast between the paper's own runs, in points.
        stated: The gain that the paper states, where that is against a score quoted from elsewhere.
        treatment: The subject of a primary claim, for use in sentences. None marks an exploratory claim.
        comparisons: The number of primary claims of the same paper, for Bonferroni's correction.
        checks: The manipulation checks that a verdict requires.
        has_verdict: False where the design has a single seed.
    """

    text: str
    study: str
    weights: Mapping[str, float]
    paper: str | None = None
    published: float | None = None
    stated: float | None = None
    split: str = "test"
    treatment: str | None = None
    comparisons: int = 1
    checks: tuple[Check, ...] = ()
    has_verdict: bool = True

    @property
    def is_primary(self) -> bool:
        """Whether the claim is primary, and not exploratory."""
        return self.treatment is not None


def build_claims(settings: Settings) -> list[Claim]:
    """Return every claim. `settings` decides whether the two-stream models have substitutes."""
    claims = [*_build_saccl_claims(), *_build_ablation_claims(settings), *_build_grid_claims(), *_build_own_claims()]
    claims += _build_control_claims(settings)
    family_sizes = Counter(claim.paper for claim in claims if claim.is_primary)
    return [replace(claim, comparisons=family_sizes[claim.paper]) if claim.is_primary else claim for claim in claims]


def _subtract_arms(arm: str, control: str) -> dict[str, float]:
    return {arm: 1, control: -1}


def _build_curriculum_claim(text: str, arm: str, control: str) -> Claim:
    check = partial(checks.check_schedules, arms=[arm, control])
    return Claim(text, "curricula", _subtract_arms(arm, control), checks=(check,))


def _build_saccl_claims() -> list[Claim]:
    accuracies = published.numbers("saccl_3")["test EM"]
    claims = [
        replace(
            _build_curriculum_claim(f"{arm} beats the baseline", arm, "baseline"),
            published=accuracies[arm] - accuracies["baseline"],
            stated=accuracies[arm] - accuracies["BERT, quoted"],
            treatment=arm,
        )
        for arm in ("SCL", "CTS")
    ]
    claims += [
        replace(
            _build_curriculum_claim("CTS beats SCL", "CTS", "SCL"), published=accuracies["CTS"] - accuracies["SCL"]
        ),
        Claim("Six blocks beat five", "block counts", _subtract_arms("6 blocks", "5 blocks"), has_verdict=False),
        Claim("Six blocks beat seven", "block counts", _subtract_arms("6 blocks", "7 blocks"), has_verdict=False),
        Claim("Keeping the head beats the tail", "truncations", _subtract_arms("head", "tail")),
        Claim("Keeping the head beats both ends", "truncations", _subtract_arms("head", "both_ends")),
    ]
    return [replace(claim, paper=SACCL) for claim in claims]


def _build_ablation_claims(settings: Settings) -> list[Claim]:
    """Return the claims of Table 6. A substitute model or split gets its own claim, which names the substitute."""
    accuracies = published.numbers("idm_6")
    substitutes = SUBSTITUTE_ARMS if idm.uses_substitute_encoder(settings.cloze) else {}
    full = substitutes.get("Full", "Full")
    two_streams = substitutes.get("base + XLNet", "base + XLNet")
    pretraining: Check = partial(checks.check_pretraining, arm="BERT-IDM base")
    mgia: Check = partial(checks.check_mgia, arms=["base + MGIA"], control="BERT-IDM base")
    full_mgia: Check = partial(checks.check_mgia, arms=[full], control=two_streams)
    second_stream: Check = checks.check_second_stream
    full_checks = (partial(checks.check_pretraining, arm=full), full_mgia, second_stream)

    claims = []
    for text, arm, control, split, treatment, claim_checks in (
        ("Continued pre-training helps", "BERT-IDM base", "BERT", "test", "continued pre-training", (pretraining,)),
        ("MGIA helps", "base + MGIA", "BERT-IDM base", "test", "MGIA", (mgia,)),
        ("The full model beats BERT", "Full", "BERT", "test", "the full model", full_checks),
        ("The second stream helps", "base + XLNet", "BERT-IDM base", "test", None, (second_stream,)),
        ("The second stream adds to MGIA", "Full", "base + MGIA", "test", None, (second_stream,)),
        ("MGIA adds to the second stream", "Full", "base + XLNet", "test", None, (full_mgia,)),
        ("The full model gains out of domain", "Full", "BERT", "out", None, full_checks),
        ("Pre-training gains out of domain", "BERT-IDM base", "BERT", "out", None, (pretraining,)),
    ):
        effect = accuracies.loc[arm, split] - accuracies.loc[control, split]
        weights = _subtract_arms(arm, control)
        original = Claim(
            text, "models", weights, BERT_IDM, effect, split=split, treatment=treatment, checks=claim_checks
        )
        claim = original
        substitute_names = []
        if arm in substitutes:
            substitute_names.append("second BERT for XLNet")
            claim = replace(claim, weights=_subtract_arms(substitutes[arm], substitutes.get(control, control)))
        if settings.cloze.smsa == "off":
            substitute_names.append("ordinary attention for SMSA")
        if split == "out":
            substitute_names.append("FewCLUE")
            claim = replace(claim, split="fewclue", published=None)
        if substitute_names:
            # The substitute is the primary claim, so that the family's size does not depend on the profile.
            suffix = f" ({', '.join(substitute_names)})"
            if (claim.weights, claim.split) != (original.weights, original.split):
                claims.append(replace(original, treatment=None))
            claim = replace(claim, text=text + suffix, treatment=treatment and treatment + suffix)
        claims.append(claim)
    return claims


def _build_control_claims(settings: Settings) -> list[Claim]:
    """Return the exploratory claims on the arms that `second_controls` and `ordinary_ablations` add."""
    is_substitute = idm.uses_substitute_encoder(settings.cloze)
    two_streams = SUBSTITUTE_ARMS["base + XLNet"] if is_substitute else "base + XLNet"
    full = SUBSTITUTE_ARMS["Full"] if is_substitute else "Full"
    suffix = " (second BERT for XLNet)" if is_substitute else ""
    second_stream: Check = checks.check_second_stream
    claims = []
    if settings.cloze.second_controls and settings.cloze.definitions:
        weights = _subtract_arms(two_streams, idm.NO_DEFINITIONS_ARM)
        claims.append(Claim(f"Control: definitions help{suffix}", "models", weights, checks=(second_stream,)))
    if settings.cloze.ordinary_ablations and settings.cloze.smsa != "off":
        base, with_mgia, two_streams, full = map(
            idm.format_ordinary_arm, ("BERT-IDM base", "base + MGIA", two_streams, full)
        )
        pretraining: Check = partial(checks.check_pretraining, arm=base)
        mgia: Check = partial(checks.check_mgia, arms=[with_mgia], control=base)
        full_mgia: Check = partial(checks.check_mgia, arms=[full], control=two_streams)
        for text, arm, control, claim_checks in (
            ("pre-training helps", base, "BERT", (pretraining,)),
            ("MGIA helps", with_mgia, base, (mgia,)),
            (f"the full model beats BERT{suffix}", full, "BERT", (pretraining, full_mgia, second_stream)),
        ):
            weights = _subtract_arms(arm, control)
            claims.append(Claim(f"Ordinary attention for SMSA: {text}", "models", weights, checks=claim_checks))
    return claims


def _build_grid_claims() -> list[Claim]:
    """Return the claims of Table 5, each averaged over the other axis of the grid."""
    accuracies = published.numbers("idm_5")
    *other_allocations, best_allocation = accuracies.index
    strides = accuracies.columns.to_numpy()

    def build_claim(text: str, cell_weights: Mapping[tuple[str, int], float]) -> Claim:
        effect = sum(weight * accuracies.loc[cell] for cell, weight in cell_weights.items())
        weights = {idm.cell(*cell): weight for cell, weight in cell_weights.items()}
        check = partial(checks.check_mgia, arms=list(weights), control=idm.FULL_ATTENTION_ARM)
        return Claim(text, "strides", weights, BERT_IDM, effect, checks=(check,))

    claims = []
    for allocation in other_allocations:
        signs = _subtract_arms(best_allocation, allocation)
        cell_weights = {(heads, stride): sign / len(strides) for heads, sign in signs.items() for stride in strides}
        claims.append(build_claim(f"{best_allocation} beats {allocation}", cell_weights))
    # The negated least-squares slope, averaged over the allocations: the points lost for each unit of stride.
    slope_weights = (strides.mean() - strides) / (np.var(strides) * accuracies.size)
    cell_weights = {
        (heads, stride): weight
        for heads in accuracies.index
        for stride, weight in zip(strides, slope_weights, strict=True)
    }
    return [*claims, build_claim("Accuracy falls with each step of stride", cell_weights)]


def _build_own_claims() -> list[Claim]:
    return [
        _build_curriculum_claim("Control: SCL beats random buckets", "SCL", "random buckets"),
        Claim("Ours: shared beats paper layout, reading", "reading layouts", _subtract_arms("shared", "paper")),
        Claim("Ours: shared beats paper layout, cloze", "cloze layouts", _subtract_arms("shared", "paper")),
    ]
