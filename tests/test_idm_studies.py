"""The arms of BERT-IDM's studies under each reading, their cost estimates, and their runs on tiny models."""

import json

import factories
import numpy as np
import pytest

from mrcrepro.config.settings import load_settings
from mrcrepro.data import contamination, datasets
from mrcrepro.experiments import catalogue, idm, own
from mrcrepro.experiments.study import NotRun, Study
from mrcrepro.notebook import Kit
from mrcrepro.report import checks, contrasts
from mrcrepro.runner import cost_model, planning, training_runs
from mrcrepro.runner.calibration import ThroughputProfile
from mrcrepro.runner.keys import compute_key

NOTEBOOKS = ["5", "6", "7"]


def get_token_unit(stream):
    return stream.idiom_tokens.unit if stream.idiom_tokens else "characters"


def test_paper_profile_takes_the_readings_of_the_paper():
    settings = load_settings("paper")
    models = idm.models(settings)
    first, second = models.spec("Full").model.streams
    assert [get_token_unit(stream) for stream in (first.pretraining.stream, first, second)] == [
        "halves",
        "halves",
        "characters",
    ]
    assert first.mgia.interaction
    assert second.mgia.interaction
    assert first.pretraining.dictionary_only
    assert get_token_unit(models.spec("BERT").model.stream) == "characters"
    assert {spec.model.stream.mgia.depth for spec in idm.strides(settings).runs.values()} == {0}


def test_laptop_profile_ships_every_run_and_gives_a_reason_for_new_arms(store):
    settings = load_settings("laptop")
    runs = planning.build_plan(catalogue.get_studies(settings, NOTEBOOKS), store)
    assert {run.state for run in runs if run.spec} == {"shipped"}
    assert idm.models(settings).runs[idm.SECOND_STREAM_ARM, 0] == NotRun("the setting second_controls is false")


@pytest.mark.parametrize(
    ("idiom_tokens", "expected"),
    [("halves", ["halves", "characters", "halves"]), ("whole", ["halves", "characters", "whole"])],
)
def test_pretraining_token_is_no_larger_than_its_masking_unit(idiom_tokens, expected):
    settings = load_settings("paper", {"idiom_tokens": idiom_tokens})
    study = idm.pretrainings(settings)
    assert [get_token_unit(study.spec(arm).stream) for arm in idm.MASKING_UNITS] == expected
    initial_specs = {idm.build_initial_spec(settings, spec) for spec in study.runs.values()}
    assert initial_specs <= set(idm.retrofit(settings).runs.values())


def test_retrofit_has_the_initial_model_of_each_reading():
    settings = load_settings("demo")
    specs = idm.build_base_readings(settings).runs.values()
    initial_specs = {idm.build_initial_spec(settings, spec.model.stream.pretraining) for spec in specs}
    assert len(initial_specs) == 2
    assert initial_specs <= set(idm.retrofit(settings).runs.values())


@pytest.mark.parametrize(("grid_trained_layers", "expected"), [(4, 4), (0, 12)])
def test_grid_inside_the_encoder_leaves_table_6_unchanged(grid_trained_layers, expected):
    settings = load_settings("laptop", {"grid_mgia_depth": 0, "grid_trained_layers": grid_trained_layers})
    streams = [spec.model.stream for spec in idm.strides(settings).runs.values()]
    assert {(stream.mgia.depth, stream.trained_layers) for stream in streams} == {(0, expected)}
    assert idm.models(settings) == idm.models(load_settings("laptop"))


def test_controls_differ_from_the_two_streams_in_one_respect():
    study = idm.models(load_settings("paper", {"ordinary_ablations": True}))
    two_streams = study.spec("base + XLNet")
    second = two_streams.model.second
    alone = study.spec(idm.SECOND_STREAM_ARM)
    assert alone.model.streams == [second.stream]
    assert alone.recipe == two_streams.recipe.replace(optimiser="radam", learning_rate=2e-5)
    expected = [two_streams.model.stream, second.stream.replace(definitions=None)]
    assert study.spec(idm.NO_DEFINITIONS_ARM).model.streams == expected
    assert study.spec("Full, ordinary attention") == idm.models(load_settings("paper", {"smsa": "off"})).spec("Full")


@pytest.mark.parametrize("profile", ["paper", "demo"])
def test_ordinary_ablations_add_claims_on_planned_arms(profile):
    settings = load_settings(profile, {"ordinary_ablations": True})
    claims = [claim for claim in contrasts.build_claims(settings) if claim.text.startswith("Ordinary attention")]
    streams = [idm.models(settings).spec(arm).model.stream for claim in claims for arm in claim.weights]
    assert len(claims) == 3
    assert {stream.pretraining.stream.smsa for stream in streams if stream.pretraining} == {False}


def test_claims_name_ordinary_attention_when_smsa_is_off():
    claims = contrasts.build_claims(load_settings("paper", {"smsa": "off"}))
    texts = [claim.text for claim in claims if claim.is_primary and claim.study == "models"]
    assert len(texts) == 3
    assert all("(ordinary attention for SMSA)" in text for text in texts)


def test_paper_corpus_has_definitions_and_no_training_passage():
    spec = idm.build_pretraining_spec(load_settings("paper", {"cloze.data": "idiom-examples", "questions": 16}), 0)
    texts, _ = training_runs.load_pretraining_corpus(spec)
    train = datasets.load(spec.data)["train"]
    assert not set(contamination.fill_blanks(train).values()) & set(texts)
    assert {text.partition("，")[0] for text in texts} == {option for question in train for option in question.options}


def test_cost_model_follows_the_readings(store, monkeypatch):
    throughput = ThroughputProfile(training_seconds=1e-4, scoring_seconds=3e-5, optimizer_seconds=1e-9, itemsize=4)
    monkeypatch.setattr(cost_model, "measure_throughput", lambda: throughput)

    def estimate_costs(**overrides):
        """Return the costs of pre-training and of fine-tuning."""
        spec = idm.strides(load_settings("laptop", {"seeds": 9} | overrides)).spec(idm.FULL_ATTENTION_ARM)
        runs = planning.build_plan([Study.from_spec("cost", spec)], store)
        return list(cost_model.estimate_costs(runs, store).values())

    pretraining, finetuning = estimate_costs()
    assert estimate_costs(passages=False)[0].seconds < pretraining.seconds
    assert estimate_costs(interaction=True)[1].seconds > finetuning.seconds
    assert estimate_costs(candidate_cls=True)[1].bytes > finetuning.bytes
    halves_pretraining, halves_finetuning = estimate_costs(idiom_tokens="halves")
    assert halves_pretraining.bytes > pretraining.bytes
    assert halves_finetuning.bytes < finetuning.bytes


@pytest.mark.parametrize(("head", "idiom_tokens"), [("choice", "halves"), ("masked_lm", "whole")])
def test_new_readings_train_together_and_get_their_checks(bert, store, tmp_path, head, idiom_tokens):
    # The dictionary lacks two candidates, so their tokens come from the training split.
    (tmp_path / "idioms.csv").write_text(
        "word,explanation\n" + "".join(f"{idiom},多此一举\n" for idiom in factories.IDIOMS[:2]), "utf-8"
    )
    for split, count in (("train", 12), ("dev", 4)):
        rows = [
            f"{split}{index}他{'很' * index}#idiom#。,{','.join(factories.IDIOMS[:4])},{'ABCD'[index % 4]}\n"
            for index in range(count)
        ]
        (tmp_path / f"{split}.csv").write_text("passage,A,B,C,D,answer\n" + "".join(rows), "utf-8")
    overrides = {
        "idiom_tokens": idiom_tokens,
        "interaction": True,
        "candidate_cls": True,
        "head": head,
        "passages": False,
    }
    overrides |= {
        "mgia_depth": 0,
        "cloze.trained_layers": 1,
        "pretraining.epochs": 2,
        "dictionary": str(tmp_path / "idioms.csv"),
    }
    kit = Kit(factories.create_settings(bert, **overrides), store)
    data = own.data_of(tmp_path / "train.csv", tmp_path / "dev.csv")
    arms = idm.build_model_arms(kit.settings, 0)
    specs = {arm: arms[arm].with_dataset(data) for arm in ("Full, second BERT", idm.SECOND_STREAM_ARM)}
    results = kit.results(Study.from_grid("readings", (0,), lambda seed: specs))
    assert checks.check_second_stream(results).measurement.endswith("%")
    assert any(store.cache_directory.rglob("*.safetensors"))

    spec = specs["Full, second BERT"]
    (pretraining,) = spec.get_dependencies()
    weights_directory = store.find_result(compute_key(pretraining), with_weights=True).weights_directory
    assert list(json.loads((weights_directory / "idiom_tokens_halves.json").read_bytes())) == sorted(
        factories.IDIOMS[:4]
    )
    # `verify` builds the inputs without the pre-trained weights.
    models = [training_runs.prepare_training(spec, store, with_weights=value)[0].model for value in (True, False)]
    assert models[0].preprocessors[0].tokenizer.idiom_token_ids == models[1].preprocessors[0].tokenizer.idiom_token_ids
    predictions = kit.load_model(spec).predict(tmp_path / "dev.csv")
    expected = results.get_first_result("Full, second BERT").table.filter(regex=r"^probability_").to_numpy()
    np.testing.assert_allclose([prediction.probabilities for prediction in predictions], expected, atol=2e-3)
