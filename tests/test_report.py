import csv
import html
import importlib.util
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mrcrepro.config import settings
from mrcrepro.errors import InputError
from mrcrepro.experiments import catalogue, idm, saccl
from mrcrepro.experiments.study import NotRun
from mrcrepro.report import checks, claims, plots, summary, tables
from mrcrepro.report.checks import CheckResult
from mrcrepro.report.contrasts import Claim, build_claims
from mrcrepro.report.export import ReportTable
from mrcrepro.report.results import StudyResults
from mrcrepro.report.statistics import IntervalEstimate
from mrcrepro.runner.keys import compute_key, serialize_spec
from mrcrepro.runner.store import RunResult, write_result

ROOT = Path(__file__).parent.parent
TEXTS = ["=1+1", "-2+3", "@A1", "<script>x</script>", "$5 & $6_a | b", "007", "中文"]
TABLE = ReportTable.from_rows({index: {"text": text} for index, text in enumerate(TEXTS)}, "<b>scale</b>")
QUESTION_COUNT = 1200


def load_shipped(build_study, store):
    profile = settings.load_settings("laptop")
    return StudyResults.from_store(build_study(profile), profile, store)


def index_by_text(claim_results):
    return {result.claim.text: result for result in claim_results}


def make_table(rng, accuracy, splits, last_accuracy=None):
    """Return a fabricated result table. Without `last_accuracy` it has the columns of format 1."""
    rows = np.tile(np.arange(QUESTION_COUNT), len(splits))
    columns = {"split": np.repeat(splits, QUESTION_COUNT), "row": rows, "id": rows.astype(str), "document": rows // 2}
    table = pd.DataFrame(columns).assign(subset="", options=2, answer=0, gold_probability=np.float16(accuracy))
    table["choice"] = (rng.random(len(rows)) > accuracy).astype(int)
    if last_accuracy:
        table["last_choice"] = (rng.random(len(rows)) > last_accuracy).astype(int)
    return table


@pytest.fixture
def paper_store(store):
    """A store with an unbalanced set of fabricated paper-scale curricula, and no shipped results."""
    store = replace(store, fresh=True)
    store.results_directory.mkdir(parents=True)
    study = saccl.curricula(settings.load_settings("paper"))
    rng = np.random.default_rng(0)
    arms = {"baseline": (0.6, [0, 1, 2]), "SCL": (0.7, [0, 1, 2]), "CTS": (0.5, [0, 1]), "random buckets": (0.6, [0])}
    for arm, (accuracy, seeds) in arms.items():
        for seed in seeds:
            spec = study.runs[arm, seed]
            last_accuracy = None if (arm, seed) == ("baseline", 0) else 1 - accuracy
            table = make_table(rng, accuracy, ["dev", "test"], last_accuracy)
            write_result(
                store.results_directory / compute_key(spec),
                table,
                {"spec": serialize_spec(spec), "updates": 8 * QUESTION_COUNT // spec.recipe.batch_size},
            )
            for index, teacher in enumerate(spec.curriculum.teachers if arm == "SCL" else ()):
                table = make_table(rng, 0.5, ["train"])
                table = table[table["document"] % 6 != index]
                write_result(store.results_directory / compute_key(teacher), table, {"spec": serialize_spec(teacher)})
    return store


def test_html_escapes_cells_and_caption():
    page = TABLE._repr_html_()
    assert [html.unescape(cell) for cell in re.findall("<td[^>]*>([^<]*)</td>", page)[1::2]] == TEXTS
    assert "<b>" not in page


def test_spreadsheet_export_writes_no_formulas(tmp_path):
    TABLE.save(tmp_path / "a.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["B"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in TEXTS]
    TABLE.save(tmp_path / "a.csv")
    rows = list(csv.reader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert [row[1] for row in rows[1:]] == ["'=1+1", "'-2+3", "'@A1", *TEXTS[3:]]


@pytest.mark.parametrize("file_name", ["a.csv", "a.xlsx"])
def test_export_is_idempotent_and_does_not_overwrite_other_content(tmp_path, file_name):
    TABLE.save(tmp_path / file_name)
    TABLE.save(tmp_path / file_name)
    expected = (tmp_path / file_name).read_bytes()
    with pytest.raises(InputError, match="exists with different content"):
        TABLE.head(1).save(tmp_path / file_name)
    assert (tmp_path / file_name).read_bytes() == expected
    TABLE.head(1).save(tmp_path / file_name, overwrite=True)
    assert (tmp_path / file_name).read_bytes() != expected


def test_markdown_and_latex_escape_cells():
    assert r"| 4 | \$5 \& \$6\_a \| b |" in TABLE.to_markdown()
    assert r"4 & \$5 \& \$6\_a | b \\" in TABLE.to_latex()


def test_narrow_interval_is_not_formatted_with_zero_width():
    assert tables.points(IntervalEstimate(0.0001, -0.0002, 0.0004, 0.001, 3), "+") == "+0.01 [-0.02, +0.04]"


@pytest.mark.parametrize(
    ("profile_name", "bounds", "published", "passed", "expected"),
    [
        ("laptop", (0.001, 0.02), 2.5, True, "supported"),
        ("laptop", (-0.04, -0.001), 2.5, True, "reversed"),
        ("laptop", (-0.001, 0.024), 2.5, True, "smaller than published"),
        ("laptop", (-0.001, 0.026), 2.5, True, "inconclusive"),
        ("laptop", (-0.001, 0.001), -0.26, True, "inconclusive"),
        ("laptop", (-0.001, 0.001), None, True, "inconclusive"),
        ("laptop", (0.001, 0.02), 2.5, False, "not tested"),
        ("laptop", None, 2.5, False, "not run"),
        ("demo", (0.001, 0.02), 2.5, True, "none: a demo"),
    ],
)
def test_verdict_follows_check_and_interval(store, profile_name, bounds, published, passed, expected):
    profile = settings.load_settings(profile_name)
    claim = Claim("", "curricula", {}, published=published, checks=(lambda _: CheckResult("", "", passed),))
    estimate = IntervalEstimate(np.mean(bounds), *bounds, 0.03, 3) if bounds else NotRun("it is not computed")
    assert claims.ClaimResult(claim, estimate, StudyResults(None, profile, store, {})).verdict == expected


@pytest.mark.parametrize("profile_name", ["laptop", "paper"])
def test_primary_claims_are_corrected_within_each_paper(profile_name):
    all_claims = build_claims(settings.load_settings(profile_name))
    primary = [claim for claim in all_claims if claim.is_primary]
    assert [(claim.paper, claim.comparisons) for claim in primary] == [("SACCL", 2)] * 2 + [("BERT-IDM", 3)] * 3
    assert [claim.published for claim in primary] == pytest.approx([-0.26, -0.15, 2.5, 1.1, 4.1])
    assert [claim.stated for claim in primary[:2]] == pytest.approx([0.99, 1.10])
    assert ("second BERT" in primary[-1].text) == (profile_name == "laptop")
    assert {claim.comparisons for claim in all_claims if not claim.is_primary} == {1}


@pytest.mark.parametrize(
    ("build_study", "weights", "expected"),
    [
        (saccl.curriculum_controls, {"SCL": 1, "baseline": -1}, 0.97),
        (idm.models, {"BERT-IDM base": 1, "BERT": -1}, 1.40),
    ],
)
def test_pooled_half_width_on_shipped_results(store, build_study, weights, expected):
    estimate = load_shipped(build_study, store).estimate_contrast(weights)
    assert 100 * (estimate.high - estimate.value) == pytest.approx(expected, abs=0.005)


def test_cloze_baselines_are_not_pooled(store):
    models = load_shipped(idm.models, store)
    assert set(models.finished_arms) - set(models.pooled_arms) == {
        "BiLSTM",
        "masked LM, untrained",
        "masked LM, fine-tuned",
    }


def test_short_schedule_is_not_tested(store):
    controls = load_shipped(saccl.curriculum_controls, store)
    claim_results = claims.judge({"curricula": controls})
    assert {result.verdict for result in claim_results} == {"not tested"}
    assert index_by_text(claim_results)["CTS beats the baseline"].checks[0].measurement.startswith("stages at 12.5%")
    assert "short schedule" in summary.describe_schedules(controls)


def test_frozen_mgia_grid_is_not_tested(store):
    claim_results = claims.judge({"strides": load_shipped(idm.strides, store)})
    assert [result.verdict for result in claim_results] == ["not tested"] * 3


def test_block_counts_have_no_verdict(store):
    claim_results = claims.judge({"block counts": load_shipped(saccl.block_counts, store)})
    assert [result.verdict for result in claim_results] == ["none: one seed"] * 2


def test_pretraining_check_compares_zero_shot_accuracy_on_dev(store):
    models = load_shipped(idm.models, store)
    check = checks.check_pretraining(models, "BERT-IDM base")
    assert (check.measurement, check.passed) == ("zero-shot cloze 21.4% to 20.9%", False)
    store.results_directory.mkdir(parents=True)
    for seed in range(3):
        pretraining = models.study.runs["BERT-IDM base", seed].model.stream.pretraining
        write_result(
            store.results_directory / compute_key(pretraining),
            make_table(np.random.default_rng(seed), 0.3, ["dev"]),
            {"spec": serialize_spec(pretraining)},
        )
    assert checks.check_pretraining(models, "BERT-IDM base").passed
    without_shipped = replace(models, store=replace(store, fresh=True))
    assert not checks.check_pretraining(without_shipped, "BERT-IDM base").passed


@pytest.mark.parametrize(("source_arm", "expected"), [(None, False), ("BiLSTM", False), ("BERT", True)])
def test_second_stream_check_requires_accurate_run(store, source_arm, expected):
    models = load_shipped(idm.models, store)
    runs = {(checks.SECOND_STREAM_ARM, seed): result for seed, result in models.get_results(source_arm).items()}
    assert checks.check_second_stream(replace(models, runs={**models.runs, **runs})).passed == expected


def test_mgia_check_ignores_test_choices(store, tmp_path):
    models = load_shipped(idm.models, store)
    table = models.get_first_result("BERT").table
    write_result(tmp_path / "changed", table.assign(choice=table["choice"].where(table["split"] == "dev", -1)), {})
    runs = {("BERT", 0): models.get_first_result("BERT"), ("changed", 0): RunResult(tmp_path / "changed", {})}
    check = checks.check_mgia(replace(models, runs=runs), ["changed"], "BERT")
    assert (check.measurement, check.passed) == ("MGIA changes 0.0% of choices", False)


def test_unbalanced_paper_results_are_judged_offline(paper_store, monkeypatch):
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: pytest.fail("unexpected download"))
    claim_results = claims.evaluate_paper_claims(paper_store)
    actual = [(result.verdict, result.estimate.seed_count, result.estimate.level) for result in claim_results]
    assert actual == [("supported", 3, 0.975), ("reversed", 2, 0.975), ("reversed", 2, 0.95), ("supported", 1, 0.95)]
    assert summary.describe_verdicts(claim_results) == (
        "- **SACCL, paper scale:** SCL raised accuracy; CTS lowered accuracy."
    )
    assert claims.c3_at_paper_scale(paper_store).caption.count("though not for every arm") == 1


def test_summary_lists_paper_scale_first_and_marks_only_rendered_verdicts(paper_store):
    profile = settings.load_settings("laptop")
    studies = catalogue.claim_studies(profile)
    stored = {name: StudyResults.from_store(study, profile, paper_store) for name, study in studies.items()}
    table = summary.build_summary_table(claims.add_paper_scale(claims.judge(stored)))
    assert list(table.frame.index) == ["SACCL"] * 4 + ["BERT-IDM"] * 3
    assert list(table.frame["scale"][:2]) == ["paper, C3, 8 epochs"] * 2
    assert "97.5% for SACCL's 2 primary claims" in table.caption
    assert "🟢 supported" in table.to_markdown()
    assert "🔴 reversed" in table._repr_html_()
    assert table.to_latex().isascii()


def test_claim_frame_has_the_scorecards_estimates_and_omits_claims_not_run(store):
    claim_results = claims.judge({"models": load_shipped(idm.models, store)})
    scorecard = claims.scorecard(claim_results).frame
    expected = scorecard[scorecard["ours"] != ""]
    frame = claims.build_claim_frame(claim_results)
    assert 0 < len(frame) < len(scorecard)
    assert frame["claim"].tolist() == expected.index.tolist()
    assert frame["verdict"].tolist() == expected["verdict"].tolist()
    estimates = [f"{row.effect:+z.1f} [{row.low:+z.1f}, {row.high:+z.1f}]" for row in frame.itertuples()]
    assert estimates == expected["ours"].tolist()


def test_secondary_outcomes_use_seeds_in_format_2(paper_store):
    row = summary.build_secondary_table(claims.evaluate_paper_claims(paper_store)).frame.loc["SCL beats the baseline"]
    last_accuracy = row["accuracy at the last weights"]
    assert last_accuracy.endswith("on dev and test, 2 seeds")
    assert float(last_accuracy.split()[0]) == pytest.approx(-10, abs=3)
    assert float(row["test log-loss"].split()[0]) == pytest.approx(np.log(0.6 / 0.7), abs=0.002)


def test_dev_is_not_pooled_where_it_chose_settings(paper_store):
    results = replace(claims.load_paper_curricula(paper_store), settings=settings.load_settings("laptop"))
    table = summary.build_secondary_table(claims.judge({"curricula": results}))
    assert table.frame.iloc[0]["accuracy at the last weights"].endswith("] on test, 2 seeds")


def test_stated_gain_is_ruled_out_only_above_interval(paper_store):
    scl = claims.evaluate_paper_claims(paper_store)[0]

    def describe(high, seed_count=3):
        return summary.describe_verdicts([replace(scl, estimate=IntervalEstimate(0, -0.01, high, 0.01, seed_count))])

    assert "rules out the stated +0.99 for SCL" in describe(0.009)
    assert "rules out" not in describe(0.011)
    assert "rules out" not in describe(0.009, seed_count=1)


def test_table_3_gap_matches_table(store):
    results = claims.load_paper_curricula(store)
    baseline = claims.c3_at_paper_scale(store).frame.loc["baseline"]
    assert (baseline["published dev"], baseline["published test"]) == ("65.67", "65.95")
    gaps = re.findall(r"([\d.]+) points (lower|higher)", summary.describe_table_3_gap(results))
    for split, (gap, direction) in zip(("dev", "test"), gaps[:2], strict=True):
        expected = float(baseline[f"our {split}"].split()[0]) - float(baseline[f"published {split}"])
        assert float(gap) * (1 if direction == "higher" else -1) == pytest.approx(expected, abs=0.1)


def test_caption_names_overrides_and_finished_seeds(store):
    profile = settings.load_settings("laptop", {"reading.epochs": 1, "reading.evaluations": 4, "seeds": [0, 7]})
    results = StudyResults.from_store(saccl.truncations(profile), profile, store)
    assert "trained for 1 epoch on all of C3" in results.scale
    assert results.scale.endswith("Seed 0 only, so intervals omit the variance between seeds.")
    profile = settings.load_settings("laptop", {"epochs": 3})
    caption = StudyResults.from_store(saccl.curricula(profile), profile, store).scale
    assert caption.endswith("; overrides: reading.epochs = 3.0, cloze.epochs = 3.0.")


@pytest.mark.parametrize(
    ("build_study", "expected"),
    [
        (idm.pretrainings, "trained for up to 0.5 epochs on the pre-training corpus"),
        (idm.retrofit, "bert-base-chinese, scored on the small ChID split without fine-tuning"),
        (saccl.teachers, "trained for 1 epoch on one of 6 blocks"),
    ],
)
def test_caption_describes_training_data(store, build_study, expected):
    assert expected in load_shipped(build_study, store).scale


def test_chinese_labels_have_no_missing_glyphs(recwarn):
    plots.plot_prediction(["画蛇添足", "魑魅魍魉"], [0.5, 0.5]).to_png()
    assert not recwarn.list
    with pytest.warns(UserWarning, match="Glyph .* missing"):
        plots.plot_prediction(["ཀ", "b"], [0.5, 0.5]).to_png()


def test_generated_documents_match_shipped_results(store):
    module_spec = importlib.util.spec_from_file_location("write_verdicts", ROOT / "scripts" / "write_verdicts.py")
    script = importlib.util.module_from_spec(module_spec)
    module_spec.loader.exec_module(script)
    documents, _ = script.render_documents(settings.load_settings("laptop"), store)
    for file_name, expected in documents.items():
        assert (ROOT / file_name).read_text("utf-8") == expected, f"{file_name} is out of date: run `make publish`"
