"""The commands `plan`, `compute`, `verify`, `merge`, `init` and `fetch`."""

import json

import factories
import pytest
from file_writers import write_csv

from mrcrepro.runner.store import read_result, write_result
from mrcrepro.utils import paths


def assert_input_error(completed, expected_message):
    assert completed.returncode == 2
    assert completed.stderr.count("Error:") == 1
    assert expected_message in completed.stderr
    assert "Traceback" not in completed.stderr


@pytest.fixture
def get_plan(run_command, profile_file):
    """A function that returns the JSON plan of notebook 02 on the tiny profile."""
    return lambda: json.loads(run_command("plan", "2", "--profile", profile_file, "--json").stdout)


@pytest.fixture
def shipped_result(run_command, profile_file, store, tmp_path, monkeypatch):
    """Replace the shipped results with those of notebook 02 on the tiny profile, and return one fine-tuning result."""
    run_command("compute", "2", "--profile", profile_file)
    monkeypatch.setattr(paths, "SHIPPED_DIRECTORY", store.results_directory.rename(tmp_path / "shipped"))
    return read_result(next(paths.SHIPPED_DIRECTORY.glob("finetune-*")))


def test_misspelled_setting_stops_run_before_any_output(run_command, tmp_path):
    completed = run_command("run", "-p", "epoch", "2", "--out", tmp_path / "report")
    assert_input_error(completed, "Did you mean `epochs`?")
    assert not (tmp_path / "report").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["-p", "epochs"], "but got ['epochs']"),
        (["--slurm", "partition=gpu exclusive"], "but got 'exclusive'"),
        (["--slurm", "", "--devices", "cpu"], "--devices 'cpu' and --slurm ''"),
    ],
)
def test_invalid_option_is_reported_with_its_value(run_command, arguments, expected_message):
    assert_input_error(run_command("compute", "0", *arguments), expected_message)


def test_missing_data_file_is_reported_by_name(run_command, profile_file, tmp_path, monkeypatch):
    monkeypatch.setenv("MRCREPRO_DATA", str(tmp_path))
    completed = run_command("compute", "2", "--profile", profile_file, "-p", "reading.data", "c3")
    assert_input_error(completed, "c3-d-train.json is missing")


def test_unreachable_checkpoint_is_reported_by_name(run_command, profile_file, tmp_path):
    path = write_csv(tmp_path / "a.csv", factories.create_questions())
    override = ["-p", "checkpoint", "nobody/nothing"]
    completed = run_command("train", "--train", path, "--dev", path, "--out", tmp_path / "model", *override)
    assert_input_error(completed, "'nobody/nothing': the hub is unreachable")
    assert "HF_ENDPOINT" in completed.stderr
    completed = run_command("compute", "2", "--profile", profile_file, *override)
    assert_input_error(completed, "'nobody/nothing': the hub is unreachable")


def test_plan_estimates_runs_until_they_are_computed(run_command, profile_file, get_plan):
    assert all(run["state"] == "pending" and run["seconds"] and run["bytes"] for run in get_plan()["runs"])
    completed = run_command("compute", "2", "--profile", profile_file)
    assert completed.returncode == 0
    assert completed.stderr.startswith("synthetic survey: done in ")
    plan = get_plan()
    assert {run["state"] for run in plan["runs"]} == {"done"}
    assert plan["seconds"] == 0


def test_verify_accepts_identical_results_and_rejects_altered_result(run_command, profile_file, shipped_result):
    assert run_command("verify", "2", "--profile", profile_file).stdout.count("recomputed table identical") == 4
    table = shipped_result.table
    row = table.index[-1]
    table.loc[row, "choice"] = (table.loc[row, "choice"] + 1) % 4
    write_result(shipped_result.directory, table, shipped_result.record)
    label = shipped_result.record["label"]
    completed = run_command("verify", "2", "--profile", profile_file, "--only", label)
    assert completed.returncode == 1
    assert f"DIFFERS  {label}: " in completed.stdout
    assert "not identical on the same hardware" in completed.stdout


@pytest.mark.parametrize(("num_changed_choices", "expected_exit_code"), [(0, 0), (24, 1)])
def test_verify_applies_tolerance_on_other_hardware(
    run_command, profile_file, shipped_result, num_changed_choices, expected_exit_code
):
    table = shipped_result.table
    table["gold_probability"] /= 2
    table.loc[(table["split"] == "test") & (table.index < num_changed_choices), "choice"] = (table["choice"] + 1) % 4
    write_result(shipped_result.directory, table, shipped_result.record | {"hardware": {"name": "another"}})
    completed = run_command("verify", "2", "--profile", profile_file, "--only", shipped_result.record["label"])
    assert completed.returncode == expected_exit_code
    assert "other hardware" in completed.stdout


def test_merge_imports_intact_results_and_reports_corrupt_ones(run_command, profile_file, store, tmp_path, get_plan):
    run_command("compute", "2", "--profile", profile_file)
    source = store.root.rename(tmp_path / "source")
    corrupt_directory = next(source.glob("results/finetune-*"))
    (corrupt_directory / "table.parquet").write_bytes(b"")
    assert_input_error(run_command("merge", source), corrupt_directory.name)
    assert [run["key"] for run in get_plan()["runs"] if run["state"] != "done"] == [corrupt_directory.name]


def test_init_does_not_overwrite_edited_file(run_command, tmp_path):
    assert run_command("init", tmp_path / "course").returncode == 0
    assert len(list((tmp_path / "course").glob("*/*"))) == 15
    assert (tmp_path / "course" / "examples" / "train_one_model.ipynb").is_file()
    edited_path = tmp_path / "course" / "params" / "demo.yaml"
    edited_path.write_text("edited")
    assert_input_error(run_command("init", tmp_path / "course"), "demo.yaml exists and differs")
    assert edited_path.read_text() == "edited"
