"""Idiom prototypes, and the cloze model that scores them."""

from dataclasses import replace

import factories
import numpy as np
import pytest
import torch
import transformers
from torch.testing import assert_close

from mrcrepro.config.specs import DictionaryConfig, ModelConfig
from mrcrepro.data.question import BLANK, Question
from mrcrepro.errors import InputError
from mrcrepro.experiments import idm
from mrcrepro.methods.prototypes import Prototypes
from mrcrepro.methods.schedules import build_random_schedule
from mrcrepro.models import serialization
from mrcrepro.models.loading import ModelSource
from mrcrepro.models.prototypes import FEATURE_WEIGHTS
from mrcrepro.runner import planning, preflight, tasks
from mrcrepro.runner.keys import compute_key
from mrcrepro.runner.replay import replay_run
from mrcrepro.training.finetune import finetune
from mrcrepro.training.prediction import predict_probabilities
from mrcrepro.training.prototypes import fit_prototypes

IDIOMS = factories.IDIOMS
DEFINITIONS = {idiom: f"比喻{factories.CHARACTERS[index] * 3}。" for index, idiom in enumerate(IDIOMS[1:])}
QUESTIONS = [
    Question(str(index), f"{factories.CHARACTERS[index + 50] * 4}{BLANK}了。", "", IDIOMS[:5], index % 4, 0)
    for index in range(16)
]


def create_model(directory, **overrides):
    stream = factories.create_encoder_config(
        directory, **{"layout": "shared", "pooling": "mean", "trained_layers": 2} | overrides
    )
    config = ModelConfig(stream=stream, prototypes=DictionaryConfig())
    return serialization.build_model(config, [ModelSource(directory)], DEFINITIONS)


def create_recipe(bert):
    return factories.create_settings(bert, evaluations=0).cloze


def test_similarities_have_their_defined_values():
    vectors = np.array([[3, 4], [1, 0], [1, 3], [1, 1]], np.float32)
    prototypes = Prototypes({"definition": vectors[3]}, {"a": vectors[0], "b": vectors[1]}, {"b": vectors[2]})
    similarities = prototypes.compute_similarities(np.array([0.6, 0.8], np.float32), ["a", "b", "c"], None)
    np.testing.assert_allclose(similarities, [[1, 0], [0.6, 0.8], [0, 0]], atol=1e-6)
    similarities = prototypes.compute_similarities(vectors[1], ["a", "b", "b"], excluded_answer=1)
    np.testing.assert_allclose(similarities[:, 0], [0.6, 0, 0], atol=1e-6)


def test_untrained_logits_equal_the_features_from_transformers(bert):
    model = create_model(bert)
    fit_prototypes(model, QUESTIONS, QUESTIONS, 64)
    reference = transformers.AutoModelForMaskedLM.from_pretrained(bert).requires_grad_(False)
    tokenizer = model.preprocessors[0].tokenizer.hf_tokenizer

    def encode(text):
        tokens = ["[CLS]", *("[MASK]" if character == "_" else character for character in text), "[SEP]"]
        output = reference(torch.tensor([tokenizer.convert_tokens_to_ids(tokens)]), output_hidden_states=True)
        return output.hidden_states[-1][0], output.logits[0].log_softmax(1)

    def center(vectors, mean):
        return torch.nn.functional.normalize(vectors - mean, dim=-1)

    question = Question("new", f"他们总是{BLANK}吧。", "", IDIOMS[:5], None, 0)
    train_contexts = torch.stack([encode(item.passage.replace(BLANK, "____"))[0][5:9].mean(0) for item in QUESTIONS])
    hidden_states, log_probabilities = encode("他们总是____吧。")
    context = center(hidden_states[5:9].mean(0), train_contexts.mean(0))
    sums = center(train_contexts, train_contexts.mean(0)).view(4, 4, -1).sum(0)
    definitions = torch.stack([encode(f"____，{DEFINITIONS[idiom]}")[0][1:-1].mean(0) for idiom in IDIOMS[1:5]])
    token_ids = torch.tensor([tokenizer.convert_tokens_to_ids(list(idiom)) for idiom in question.options])
    # A candidate's state requires the shared layout's mask, so it comes from the stream itself.
    candidates = model.pool_stream([model.tokenize(item) for item in [*QUESTIONS, question]], 0).detach()
    features = [
        log_probabilities[torch.arange(5, 9), token_ids].sum(1),
        center(candidates[-5:], candidates[:-5].mean(0)) @ context,
        torch.cat([sums / sums.norm(dim=1, keepdim=True).clamp(min=1) @ context, torch.zeros(1)]),
        torch.cat([torch.zeros(1), center(definitions, definitions.mean(0)) @ context]),
    ]
    expected = torch.stack(features, dim=1) @ torch.tensor(list(FEATURE_WEIGHTS.values()))
    assert_close(factories.compute_logits(model, [question])[0], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("copy_count", [1, 2])
def test_training_logits_do_not_depend_on_the_question_s_answer(bert, copy_count):
    model = create_model(bert)
    logits = []
    for answer in (0, 4):
        copies = [replace(QUESTIONS[0], id=f"copy {index}", answer=answer) for index in range(copy_count)]
        questions = [*copies, *QUESTIONS[1:]]
        fit_prototypes(model, questions, questions, 64)
        logits.append(factories.compute_logits(model.train(), copies))
    assert_close(*logits, atol=1e-4, rtol=1e-4)


def test_only_the_scheduled_questions_answers_are_read(bert):
    recipe = create_recipe(bert)
    schedule = build_random_schedule(np.arange(8), recipe, 0)
    probabilities = []
    for answer in (0, 4):
        other_questions = [replace(question, answer=answer) for question in QUESTIONS[8:]]
        splits = {"train": QUESTIONS[:8] + other_questions[:4], "dev": other_questions[4:]}
        model = create_model(bert)
        finetune(model, splits, recipe, schedule=schedule)
        probabilities.append(predict_probabilities(model, other_questions, 512))
    np.testing.assert_array_equal(*probabilities)


@pytest.mark.parametrize("family", ["bert", "albert"])
@pytest.mark.parametrize("trained_layers", [0, 2, 3])
def test_saved_model_has_the_trained_logits_for_new_idioms_too(checkpoint, family, trained_layers, tmp_path):
    directory = checkpoint(family)
    model = create_model(directory, trained_layers=trained_layers)
    initial_weights = [parameter.clone() for parameter in model.pretrained_layers.parameters()]
    finetune(model, {"train": QUESTIONS}, create_recipe(directory), cache_directory=tmp_path / "cache")
    assert all(map(torch.equal, model.pretrained_layers.parameters(), initial_weights, strict=True))
    assert model.classifier.weight.any()
    serialization.save_model(model, tmp_path / "model", {})

    loaded_model, _ = serialization.load_model(tmp_path / "model")
    assert IDIOMS[6] not in loaded_model.prototypes.definitions
    questions = [QUESTIONS[0], Question("new", f"{BLANK}和{BLANK}。", "", (IDIOMS[6], "好", "不太好的事情"), None, 1)]
    expected = predict_probabilities(model, questions, 512)
    np.testing.assert_allclose(predict_probabilities(loaded_model, questions, 512), expected, atol=1e-5)
    assert IDIOMS[6] in loaded_model.prototypes.definitions

    (tmp_path / "model" / serialization.PROTOTYPES_FILE).unlink()
    with pytest.raises(InputError, match="not a complete model directory"):
        serialization.load_model(tmp_path / "model")


def test_bfloat16_training_is_close_to_float32(bert, monkeypatch):
    probabilities = []
    for precision in ("fp32", "bf16"):
        monkeypatch.setenv("MRCREPRO_PRECISION", precision)
        model = create_model(bert)
        finetune(model, {"train": QUESTIONS[:12]}, create_recipe(bert))
        probabilities.append(predict_probabilities(model, QUESTIONS[12:], 512))
    assert not np.array_equal(*probabilities)
    np.testing.assert_allclose(*probabilities, atol=0.1)


def test_replay_repeats_the_stored_first_losses(bert, store):
    spec = idm.build_prototypes_spec(factories.create_settings(bert), 0)
    tasks.execute_run(spec, store, "run")
    stored_losses = store.find_result(compute_key(spec)).record["early_losses"]
    assert replay_run(spec, store, 2).losses == pytest.approx(stored_losses, abs=1e-3)


def test_plan_rejects_a_checkpoint_without_a_masked_lm_head(checkpoint, store):
    settings = factories.create_settings(checkpoint("electra"))
    runs = planning.build_plan([idm.build_prototypes_study(settings)], store)
    failures = preflight.check_runs(runs, [settings])
    assert [failure.label for failure in failures] == ["idiom prototypes: prototypes, seed 0"]


@pytest.mark.parametrize("overrides", [{"layout": "paper"}, {"trained_layers": None}, {"smsa": True}])
def test_unsupported_encoder_is_rejected(bert, overrides):
    with pytest.raises(InputError, match="Prototypes require"):
        create_model(bert, **overrides)
