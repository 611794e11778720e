"""The notebooks' generated sentences and DataFrames, and the README's list of pages."""

import math
from pathlib import Path

import pytest

from mrcrepro.config.settings import load_settings
from mrcrepro.experiments import idm, saccl
from mrcrepro.experiments.study import NotRun
from mrcrepro.report import findings, frames, scale
from mrcrepro.report.results import StudyResults
from mrcrepro.report.statistics import IntervalEstimate

ROOT = Path(__file__).parent.parent


def create_estimate(low, high, detectable_effect=0.03):
    return IntervalEstimate((low + high) / 2, low, high, detectable_effect, seed_count=3)


def test_estimates_are_grouped_by_interval_position():
    estimates = {
        "a": create_estimate(0.01, 0.03),
        "b": create_estimate(-0.03, -0.01),
        "c": create_estimate(-0.01, 0.03),
        "d": create_estimate(0.0, 0.06, detectable_effect=0.05),
        "e": NotRun("no result is stored"),
    }
    assert findings.describe_estimates(estimates, "x") == (
        "Compared with x, accuracy is higher for a (+2.0 [+1.0, +3.0] points). "
        "Compared with x, accuracy is lower for b (-2.0 [-3.0, -1.0] points). "
        "No difference from x was detected for c or d; one below 5.0 points could have been missed."
    )


def test_missing_or_unbounded_estimate_gives_no_number():
    assert findings.describe_estimates({"a": NotRun("no result is stored")}, "x") == "No comparison with x was run."
    unbounded = IntervalEstimate(0.0, -math.inf, math.inf, math.inf, seed_count=1)
    assert findings.describe_estimates({"a": unbounded}, "x") == "No difference from x was detected for a."


def test_repeated_topic_replaces_its_finding():
    notebook_findings = findings.Findings()
    notebook_findings.add("First", "Stale.")
    notebook_findings.add("Second", "- one\n- two")
    notebook_findings.add("First", "One.", "Two.")
    assert notebook_findings._repr_markdown_() == "- **First.** One. Two.\n- **Second.** \n\n  - one\n  - two"


def test_frames_agree_with_question_scores(store):
    settings = load_settings("laptop")
    results = StudyResults.from_store(saccl.truncations(settings), settings, store)
    expected = 100 * results.to_dataframe().groupby("arm")["test_accuracy"].mean()
    accuracies = frames.build_accuracy_frame(results, results.questions("test")["subset"])
    correct_counts = (accuracies["accuracy"] * accuracies["questions"]).groupby(accuracies["arm"]).sum()
    assert (correct_counts / len(results.questions("test"))).to_dict() == pytest.approx(expected.to_dict())
    differences = frames.build_difference_frame(results, "head").set_index("arm")
    assert differences["difference"].to_dict() == pytest.approx((expected.drop("head") - expected["head"]).to_dict())
    assert differences.eval("low < difference < high").all()


def test_caption_says_which_layers_are_frozen():
    settings = load_settings("laptop")
    reading_spec = saccl.build_baseline_spec(settings.reading, 0)
    assert "(all but the last 2 layers frozen)" in scale.describe_model(reading_spec, settings)
    assert "(embeddings frozen)" in scale.describe_model(idm.build_bert_spec(settings, 0), settings)


def test_caption_names_changed_settings_except_seeds():
    settings = load_settings("laptop", {"reading.epochs": 2, "seeds": [7]})
    assert scale.get_scale_overrides(settings) == {"reading.epochs": 2}


def test_caption_names_setting_that_reset_curriculum_value():
    assert scale.get_scale_overrides(load_settings("laptop", {"reading.epochs": 1})) == {"reading.epochs": 1}


def test_caption_gives_the_depth_of_the_prototypes_model():
    settings = load_settings("laptop")
    description = scale.describe_scale(list(idm.build_prototypes_study(settings).runs.values()), settings).description
    assert description.endswith("the prototypes model has all but the last 4 layers frozen.")


def test_readme_links_every_documentation_page():
    page_table = (ROOT / "README.md").read_text("utf-8").partition("## Documentation")[2]
    assert [path.name for path in (ROOT / "docs").glob("*.md") if f"](docs/{path.name})" not in page_table] == []
