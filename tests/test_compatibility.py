"""Models, results, unfinished runs, keys and public names of release 756b7ea must keep working.

fixtures/write_format1.py wrote the expected values with that release's code.
"""

import inspect
import json
import pkgutil
import tarfile
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from transformers import AutoModel

from mrcrepro import notebook, own_data
from mrcrepro.config import settings
from mrcrepro.data import synthetic
from mrcrepro.experiments import catalogue, own, saccl
from mrcrepro.report import exercises, tables
from mrcrepro.runner import executor, planning
from mrcrepro.runner.keys import compute_key

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")
# Each line is a dotted name and the keyword arguments that a released notebook or page passes to it.
RELEASED_NAMES = [line.split() for line in (FIXTURE_DIRECTORY / "released_names.txt").read_text().splitlines()]
RELEASED_EXERCISES = {
    *("chance_accuracy", "share_of_documents_over", "keep_middle", "passage_room", "easiness", "easiness_by_guessing"),
    *("cycle_dropping_hardest", "share_of_training", "blind_mask", "masked_attention", "stride_set", "reach", "fuse"),
    *("epochs_run", "paired_interval", "questions_needed"),
}
MODEL_NAMES = ["choice_paper", "choice_shared", "frozen_bf16", "masked_lm", "bilstm", "mgia_two_streams"]


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Extract the fixtures into the working directory, where `runs` is the default store, and return expected.json."""
    with tarfile.open(FIXTURE_DIRECTORY / "format1.tar.xz") as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_bytes())


def build_cloze_spec(method, **overrides):
    data = own.data_of("cloze_train.csv", "cloze_dev.csv")
    return own.build_method_spec(settings.load_settings("profile.yaml", overrides), data, method)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_format_1_model_gives_its_released_predictions(expected, name):
    Path("checkpoint").rename("removed")
    predictions = own_data.Model(Path("models", name)).predict(expected["models"][name]["file"])
    actual = [prediction.probabilities for prediction in predictions]
    np.testing.assert_allclose(actual, expected["models"][name]["probabilities"], atol=1e-4)


def test_train_accepts_its_finished_format_1_output_directory(expected):
    weights = Path("models/choice_shared/model.safetensors").read_bytes()
    own_data.train("reading_train.csv", "reading_dev.csv", "models/choice_shared", profile="profile.yaml")
    assert Path("models/choice_shared/model.safetensors").read_bytes() == weights


def test_format_1_results_load_completely_under_their_keys(expected, store):
    profile = settings.load_settings("profile.yaml")
    studies = [saccl.survey(profile), saccl.teachers(profile), saccl.curriculum_controls(profile)]
    specs = [spec for study in studies for spec in study.runs.values()]
    specs += build_cloze_spec("BERT-IDM base").get_dependencies()
    assert {compute_key(spec) for spec in specs} == expected["results"].keys()
    for result_key, columns in expected["results"].items():
        result = store.find_result(result_key)
        assert result.table[list(columns)].to_dict("list") == columns
        stored_record = json.loads((store.results_directory / result_key / "result.json").read_bytes())
        assert stored_record.items() <= result.record.items()


def test_format_1_pretraining_weights_serve_a_new_run(expected, store):
    spec = build_cloze_spec("BERT-IDM base")
    assert [run.state for run in planning.plan_dependencies(spec, "run", store)] == ["done"]
    weights_directory = store.find_result(compute_key(spec.get_dependencies()[0]), with_weights=True).weights_directory
    assert not AutoModel.from_pretrained(weights_directory, output_loading_info=True)[1]["missing_keys"]
    assert executor.try_execute_run(spec, store, "run") is None


@pytest.mark.parametrize("kind", ["finetune", "pretrain"])
def test_format_1_unfinished_run_resumes_to_its_released_result(expected, store, kind):
    """The saved steps read other examples than the schedule's, so a run that restarts gives other losses."""
    if kind == "finetune":
        spec = build_cloze_spec("Full, second BERT", trained_layers=1)
    else:
        spec = build_cloze_spec("BERT-IDM base", seeds=1).get_dependencies()[0]
    released = expected["unfinished"][kind]
    assert executor.try_execute_run(spec, store, "run") is None
    result = store.find_result(released["key"])
    np.testing.assert_allclose(result.record["loss"], released["loss"], atol=2e-3)
    np.testing.assert_allclose(result.table["gold_probability"], released["table"]["gold_probability"], atol=2e-3)


@pytest.mark.parametrize("profile", ["demo", "laptop", "paper"])
def test_released_keys_are_still_planned(profile, store):
    released_keys = set(json.loads((FIXTURE_DIRECTORY / "released_keys.json").read_bytes())[profile])
    # The changelog gives these settings for the former runs.
    former_settings = {
        "demo": {"cloze.data": "idiom-examples", "second_optimiser": "radam"},
        "laptop": {"curriculum_seeds": None, "curriculum_epochs": None, "curriculum_evaluations": None},
        "paper": {"idiom_tokens": "characters", "interaction": False, "grid_mgia_depth": None, "passages": True},
    }
    studies = catalogue.get_studies(settings.load_settings(profile, former_settings.get(profile)))
    runs = planning.build_plan(studies, replace(store, fresh=True))
    assert released_keys - {run.key for run in runs} == set()


def test_released_names_exist_and_accept_their_keywords(expected):
    kit = notebook.setup({"profile": "profile.yaml"})
    instances = SimpleNamespace(
        kit=kit,
        results=kit.results(saccl.curricula(kit.settings)),
        table=tables.profiles(),
        example=synthetic.generate("start", 1)[0],
    )
    for name, *keywords in RELEASED_NAMES:
        value = pkgutil.resolve_name(name) if name.startswith("mrcrepro.") else attrgetter(name)(instances)
        if keywords:
            assert set(keywords) <= inspect.signature(value).parameters.keys(), name


def test_released_exercises_still_have_checks():
    assert exercises.CASES.keys() >= RELEASED_EXERCISES
