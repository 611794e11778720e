"""The commands `inspect`, `train`, `predict` and `evaluate`, and their Python API."""

import json
import shutil
from dataclasses import replace

import factories
import file_writers
import pytest
import torch
from safetensors.torch import load_file

from mrcrepro import own_data
from mrcrepro.config.settings import load_settings
from mrcrepro.data import datasets
from mrcrepro.data.question import Question
from mrcrepro.errors import InputError
from mrcrepro.experiments import idm, own
from mrcrepro.models import serialization
from mrcrepro.runner import training_runs


@pytest.fixture
def data_path(tmp_path):
    return file_writers.write_csv(tmp_path / "questions.csv", factories.create_questions(24))


@pytest.fixture
def dev_path(tmp_path):
    return file_writers.write_csv(tmp_path / "dev.csv", factories.create_questions(48)[24:])


@pytest.fixture
def run_train(run_command, profile_file, dev_path, tmp_path):
    def run_train_command(path, *options, dev=dev_path, output_directory=tmp_path / "model"):
        arguments = ["--train", path, "--dev", dev, "--out", output_directory, "--profile", profile_file]
        return run_command("train", *arguments, *options)

    return run_train_command


def get_best_dev_accuracy(model):
    return max(accuracy for _, accuracy in model.record["dev"])


def test_inspect_prints_counts_and_exits_2_on_empty_file(run_command, data_path):
    summary = json.loads(run_command("inspect", data_path, "--json").stdout)
    assert [summary[name] for name in ("format", "passages", "questions", "options")] == ["csv", 24, 24, {"4": 24}]
    data_path.write_bytes(b"")
    process = run_command("inspect", data_path)
    assert (process.returncode, process.stderr) == (2, f"Error: {data_path}: the file is empty.\n")


def test_trained_model_is_self_contained_and_predicts_in_order(
    run_command, run_train, bert, data_path, dev_path, tmp_path
):
    checkpoint_directory = shutil.copytree(bert, tmp_path / "checkpoint")
    options = ["-p", "checkpoint", checkpoint_directory, "-p", "epochs", 25, "-p", "learning_rate", "1e-2"]
    assert run_train(data_path, *options).stdout
    shutil.rmtree(checkpoint_directory)
    model_directory = (tmp_path / "model").rename(tmp_path / "moved")

    questions = [
        replace(question, answer=None, options=question.options[: 2 + index % 3])
        for index, question in enumerate(factories.create_questions(24))
    ]
    unlabeled_path = file_writers.write_csv(tmp_path / "unlabeled.csv", questions)
    predictions = map(json.loads, run_command("predict", model_directory, unlabeled_path).stdout.splitlines())
    for question_id, (question, prediction) in enumerate(zip(questions, predictions, strict=True), 1):
        probabilities = prediction["probabilities"]
        assert (prediction["id"], len(probabilities)) == (str(question_id), len(question.options))
        assert probabilities[prediction["choice"]] == max(probabilities)
        assert sum(probabilities) == pytest.approx(1, abs=1e-4)

    metrics = json.loads(run_command("evaluate", model_directory, dev_path, "--json").stdout)
    assert metrics["accuracy"] == get_best_dev_accuracy(own_data.Model(model_directory))
    assert metrics["interval"][0] < metrics["accuracy"] <= metrics["interval"][1]
    model = own_data.Model(model_directory)
    assert metrics == model.record["dev_scores"] | {"excluded": 0}
    assert model.record["loss"][-1][1] < model.record["loss"][0][1] / 2
    assert "question 1 has no answer" in run_command("evaluate", model_directory, unlabeled_path).stderr


@pytest.mark.parametrize("method", ["baseline", "masked LM, fine-tuned", "BiLSTM", "Full, second BERT", "prototypes"])
def test_cloze_model_gives_equal_predictions_on_all_chid_formats(run_train, bert, tmp_path, method):
    splits = datasets.load(idm.build_bert_spec(factories.create_settings(bert), 0).data)
    train_path = file_writers.write_chid(tmp_path / "train.json", splits["train"], "chid")
    formats = ("chid", "fewclue", "chid-competition")
    paths = [file_writers.write_chid(tmp_path / f"{name}.json", splits["dev"], name) for name in formats]
    assert run_train(train_path, "--method", method, dev=paths[0]).returncode == 0
    model = own_data.Model(tmp_path / "model")
    probabilities = [[prediction.probabilities for prediction in model.predict(path)] for path in paths]
    assert probabilities[0] == probabilities[1] == probabilities[2]
    assert {model.evaluate(path)["accuracy"] for path in paths} == {get_best_dev_accuracy(model)}
    with pytest.raises(InputError, match="trained to fill blanks"):
        model.predict(factories.create_questions(1))


@pytest.mark.parametrize("family", ["albert", "roberta", "distilbert", "electra"])
def test_english_questions_train_with_curriculum_on_every_family(checkpoint, profile_file, tmp_path, family):
    questions = [Question("", f"Ann has {count} Cats.", "How many?", (str(count), "None"), 0) for count in range(15)]
    path = file_writers.write_xlsx(tmp_path / "questions.xlsx", file_writers.build_rows(questions))
    settings = {"checkpoint": str(checkpoint(family))}
    model = own_data.train(path, out=tmp_path / "model", profile=profile_file, method="cts", settings=settings)
    scores = model.evaluate(path)
    assert (scores["accuracy"], scores["n"], scores["excluded"]) == (get_best_dev_accuracy(model), 3, 12)


def test_train_never_overwrites_other_files_or_another_model(run_train, data_path, tmp_path, monkeypatch):
    assert "already holds other files" in run_train(data_path, output_directory=tmp_path).stderr
    assert run_train(data_path).returncode == 0
    weights_path = tmp_path / "model" / "model.safetensors"
    expected = weights_path.read_bytes()
    monkeypatch.setattr(training_runs, "train_model", None)
    assert run_train(data_path).returncode == 0
    assert run_train(data_path, "-p", "epochs", 2).returncode == 2
    assert weights_path.read_bytes() == expected


def test_max_length_that_fits_no_question_exits_2_and_saves_nothing(run_train, data_path, tmp_path):
    process = run_train(data_path, "-p", "max_length", 6)
    assert process.returncode == 2
    assert "Question 1 is too long" in process.stderr
    assert not list(tmp_path.glob("*model*"))


def test_unwritable_output_directory_fails_before_any_teacher_trains(run_train, data_path, store):
    process = run_train(data_path, "--method", "SCL", output_directory=data_path / "model")
    assert process.returncode
    assert data_path.name in process.stderr
    assert not list(store.results_directory.glob("*"))


@pytest.mark.parametrize("evaluations", [0, 1])
@pytest.mark.usefixtures("unbounded_learning_rate")
def test_divergence_in_last_step_saves_no_model(run_train, data_path, tmp_path, evaluations):
    options = ["-p", "batch_size", 24, "-p", "learning_rate", "1e30", "-p", "evaluations", evaluations]
    process = run_train(data_path, *options)
    assert process.returncode == 1
    assert "probabilities are not finite for 24 of 24 questions" in process.stderr
    assert not list(tmp_path.glob("*model*"))


def test_predict_rejects_non_finite_probabilities(run_command, bert, data_path, tmp_path):
    model = factories.create_model(bert)
    torch.nn.init.constant_(model.classifier.weight, torch.nan)
    (tmp_path / "model").mkdir()
    serialization.save_model(model, tmp_path / "model", {"is_cloze": False})
    process = run_command("predict", tmp_path / "model", data_path)
    assert (process.returncode, process.stdout) == (1, "")
    assert "not finite" in process.stderr


def test_bfloat16_training_saves_unrounded_frozen_layers(run_train, bert, data_path, tmp_path, monkeypatch):
    monkeypatch.setenv("MRCREPRO_PRECISION", "bf16")
    assert run_train(data_path, "-p", "trained_layers", 1).returncode == 0
    model, _ = serialization.load_model(tmp_path / "model")
    expected = load_file(bert / "model.safetensors")["bert.encoder.layer.0.attention.self.query.weight"]
    assert torch.equal(model.streams[0].encoder.frozen_layers[0].query.weight, expected)


def test_predict_rejects_corrupt_weights(run_command, run_train, data_path, tmp_path):
    run_train(data_path)
    (tmp_path / "model" / "model.safetensors").write_bytes(b"corrupt")
    assert "is not a complete model directory" in run_command("predict", tmp_path / "model", data_path).stderr


def test_named_profile_never_subsamples_user_file(data_path):
    spec = own.build_baseline_spec(load_settings("demo"), own.data_of(data_path, data_path), 0)
    assert spec.data.questions is None
