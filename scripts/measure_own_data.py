"""Measure the defaults for a user's data, and print one JSON line for each run. docs/own-data.md has the figures.

    python scripts/measure_own_data.py rates c3 300 3e-5 1e-4 3e-4   # or english; it never reads C3's test split
    python scripts/measure_own_data.py c3                            # 300 questions; three samples; all of test
    python scripts/measure_own_data.py audit c3                      # or synthetic

Runs share the store's cache of the frozen layers. Set MRCREPRO_RUNS to a new directory for times that include them.
"""

import json
import random
import time
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal

import typer

from mrcrepro import own_data
from mrcrepro.config.settings import load_settings
from mrcrepro.config.specs import DatasetConfig
from mrcrepro.data import datasets, synthetic
from mrcrepro.data.question import Question
from mrcrepro.experiments import own
from mrcrepro.experiments.study import Study
from mrcrepro.notebook import Kit
from mrcrepro.report.answers import score_choices
from mrcrepro.report.audit import LabelAudit
from mrcrepro.runner.store import ResultStore
from mrcrepro.training.hardware import get_hardware

FLIPPED_FRACTION = 0.05
SUSPECT_COUNT = 100

app = typer.Typer(add_completion=False)


def sample_c3(split: str, count: int | None, seed: int = 0) -> list[Question]:
    """Return `count` random questions of a split of C3, or all of it if `count` is None."""
    questions = datasets.load(DatasetConfig(name="c3"))[split]
    return questions if count is None else random.Random(seed).sample(questions, count)


def generate_questions(split: str, count: int, *, english: bool = False) -> list[Question]:
    """Return synthetic questions that no study of the notebooks uses."""
    examples = synthetic.generate(f"own-data-{split}", count)
    return [example.english if english else example.question for example in examples]


def measure_run(train: list[Question], held_out: list[Question], **overrides: float) -> dict[str, Any]:
    """Run the spec that `mrcrepro train` runs without --dev, and print and return its scores on `held_out`."""
    start_time = time.process_time()
    settings = load_settings("laptop", overrides)
    settings, data = own_data.prepare_data(settings, train, test=held_out, method="baseline")
    spec = own.build_method_spec(settings, data, "baseline")
    result = Kit(settings, ResultStore.default()).results(Study.from_spec("defaults", spec)).get_first_result()
    table = result.table.query("split == 'test'")
    scores = score_choices(datasets.load(data)["test"], table["choice"].tolist())
    figures = {
        "questions": len(train),
        **overrides,
        **{name: scores[name] for name in ("accuracy", "interval", "n", "overlap_rule", "chance")},
        "accuracy at the last weights": float((table["last_choice"] == table["answer"]).mean()),
        "dev curve": result.record["dev"],
        "cpu seconds": round(time.process_time() - start_time),
        "hardware": result.record["hardware"],
    }
    print(json.dumps(figures), flush=True)
    return figures


@app.command("c3")
def measure_c3(questions: int = 300, samples: int = 3) -> None:
    """Train on random samples of C3 with no settings, and compare with the overlap rule on all of its test split."""
    rows = [measure_run(sample_c3("train", questions, seed), sample_c3("test", None)) for seed in range(samples)]
    print(json.dumps({f"mean {name}": fmean(row[name] for row in rows) for name in ("accuracy", "overlap_rule")}))


@app.command("rates")
def compare_learning_rates(source: Literal["c3", "english"], questions: int, learning_rates: list[float]) -> None:
    """Train at each of `learning_rates`, and score 1,000 questions of C3's dev split or 300 synthetic ones."""
    if source == "c3":
        train, held_out = sample_c3("train", questions), sample_c3("dev", 1000)
    else:
        train = generate_questions("train", questions, english=True)
        held_out = generate_questions("dev", 300, english=True)
    for learning_rate in learning_rates:
        measure_run(train, held_out, learning_rate=learning_rate)


@app.command("audit")
def measure_audit(source: Literal["synthetic", "c3"], questions: int = 3000, seeds: int = 3) -> None:
    """Flip 5% of the training labels, run notebook 09's audit, and count the flipped labels among its top 100."""
    if source == "c3":
        train, dev = sample_c3("train", questions), sample_c3("dev", 100)
    else:
        train, dev = generate_questions("train", questions), generate_questions("dev", 100)
    rng = random.Random(0)
    flipped_rows = rng.sample(range(questions), round(FLIPPED_FRACTION * questions))
    for row in flipped_rows:
        question = train[row]
        wrong_options = [index for index in range(len(question.options)) if not question.is_correct(index)]
        train[row] = replace(question, answer=rng.choice(wrong_options))

    settings, data = own_data.prepare_data(load_settings("laptop", {"seeds": list(range(seeds))}), train, dev)
    audit = LabelAudit.from_results(Kit(settings, ResultStore.default()).results(own.teachers(settings, data)))
    is_flipped = audit.scores.index.isin(flipped_rows)
    figures = {
        "flipped": len(flipped_rows),
        f"flipped among the top {SUSPECT_COUNT}": int(is_flipped[:SUSPECT_COUNT].sum()),
        "flipped among the flagged": int(is_flipped[audit.is_flagged].sum()),
        "summary": audit.describe(),
        "hardware": get_hardware().describe(),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    app()
