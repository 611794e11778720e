"""Fine-tuning and pre-training specs: resolve their inputs from the store, train, and build their results."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mrcrepro import hub
from mrcrepro.config.specs import EncoderConfig, FineTuneSpec, ModelConfig, PretrainSpec, RunSpec
from mrcrepro.data import corpus, datasets, dictionary
from mrcrepro.data.question import Question, get_document_ids
from mrcrepro.errors import InputError
from mrcrepro.methods import cross_review, masking, schedules
from mrcrepro.models import serialization
from mrcrepro.models.baselines import MaskedLMForCloze
from mrcrepro.models.loading import ModelSource
from mrcrepro.models.multiple_choice import MultipleChoiceModel
from mrcrepro.runner.digests import compute_digests
from mrcrepro.runner.keys import compute_key
from mrcrepro.runner.score_tables import build_score_table, score_splits
from mrcrepro.runner.store import DYNAMICS_FILE, WEIGHTS_DIRECTORY, ResultStore, RunResult
from mrcrepro.training.callbacks import ProgressCallback
from mrcrepro.training.finetune import MultipleChoiceObjective, finetune
from mrcrepro.training.pretrain import MaskedLMObjective, pretrain
from mrcrepro.training.trainer import Objective, Trainer
from mrcrepro.utils.process import configure_allocator

MAX_LOSS_POINTS = 400
RECORDED_EARLY_STEPS = 8


def run_finetune(
    spec: FineTuneSpec, store: ResultStore, label: str, output_directory: Path
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the table and the record of `spec`, and save its training dynamics under `output_directory`.

    A teacher scores the other blocks. Any other run scores the held-out splits.
    """
    trainer = train_model(spec, store, label)
    splits = datasets.load(spec.data)
    if spec.block:
        rows = np.flatnonzero(~_get_block_mask(spec, splits["train"]))
        probabilities = trainer.predict([splits["train"][row] for row in rows])
        table = build_score_table("train", splits["train"], rows, probabilities)
    else:
        table = score_splits(trainer, {name: split for name, split in splits.items() if name != "train"})
    schedule = build_batch_schedule(spec, splits["train"], store)
    _write_dynamics(output_directory / DYNAMICS_FILE, trainer, schedule, spec)
    return table, build_training_record(trainer) | {"digests": compute_digests(trainer.objective, schedule, splits)}


def run_pretrain(
    spec: PretrainSpec, store: ResultStore, label: str, output_directory: Path
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the table and the record of `spec`, and save its best weights under `output_directory`."""
    objective, schedule = prepare_training(spec, store)
    assert isinstance(objective, MaskedLMObjective)
    splits = datasets.load(spec.data)
    dev_questions = splits["dev"]
    with closing(ProgressCallback(label)) as callback:
        trainer = pretrain(
            objective,
            spec.recipe,
            dev_questions=dev_questions,
            checkpoint_path=store.get_checkpoint_path(compute_key(spec)),
            callback=callback,
            load_best_weights=False,
        )
    table = score_splits(trainer, {"dev": dev_questions})
    trainer.weights.restore_precision()
    serialization.save_pretrained(objective.model, output_directory / WEIGHTS_DIRECTORY)
    digests = compute_digests(objective, schedule, splits)
    return table, build_training_record(trainer) | {"texts": len(objective.texts), "digests": digests}


def prepare_training(
    spec: FineTuneSpec | PretrainSpec, store: ResultStore, *, with_weights: bool = True
) -> tuple[Objective[Any], schedules.BatchSchedule]:
    """Return the objective of `spec`, with its untrained model, and its schedule. See `build_model`."""
    questions = datasets.load(spec.data)["train"]
    if isinstance(spec, FineTuneSpec):
        schedule = build_batch_schedule(spec, questions, store)
        model = build_model(spec.model, spec.seed, store, questions, with_weights=with_weights)
        return MultipleChoiceObjective(model, questions), schedule
    texts, idioms = load_pretraining_corpus(spec)
    model = build_model(
        ModelConfig(head="masked_lm", stream=spec.stream), spec.seed, store, questions, with_weights=with_weights
    )
    assert isinstance(model, MaskedLMForCloze)
    schedule = schedules.build_random_schedule(np.arange(len(texts)), spec.recipe, spec.seed)
    return MaskedLMObjective(model, texts, idioms, spec.unit, spec.rate, spec.seed), schedule


def train_model(spec: FineTuneSpec, store: ResultStore, label: str) -> Trainer:
    """Fine-tune the model of `spec`, resuming from the store's checkpoint, and leave it at its last weights."""
    splits = datasets.load(spec.data)
    objective, schedule = prepare_training(spec, store)
    with closing(ProgressCallback(label)) as callback:
        return finetune(
            objective.model,
            {"train": splits["train"]} if spec.block else splits,
            spec.recipe,
            schedule=schedule,
            seed=spec.seed,
            cache_directory=store.cache_directory,
            checkpoint_path=store.get_checkpoint_path(compute_key(spec)),
            callback=callback,
            load_best_weights=False,
        )


def load_dependency(spec: RunSpec, store: ResultStore) -> RunResult:
    """Return the stored result of `spec`, which the executor computes before the runs that depend on it."""
    key = compute_key(spec)
    result = store.find_result(key, with_weights=isinstance(spec, PretrainSpec))
    assert result is not None, f"dependency {key} has not been computed"
    return result


def build_model(
    config: ModelConfig,
    seed: int,
    store: ResultStore,
    train_questions: Sequence[Question] = (),
    *,
    with_weights: bool = True,
) -> MultipleChoiceModel:
    """Return the untrained float32 model of `config` on the CPU, with its new layers initialized from `seed`.

    Without weights, the model can only build inputs and masks, and needs no result of pre-training.
    With `idiom_tokens`, the options of `train_questions` get tokens even if the dictionary lacks them.
    """
    configure_allocator()
    sources = [_resolve_source(stream, store, with_weights=with_weights) for stream in config.streams]
    dictionaries = [stream.definitions.dictionary for stream in config.streams if stream.definitions]
    definitions = {
        idiom: entry.definition
        for dictionary_config in filter(None, [*dictionaries, config.prototypes])
        for idiom, entry in dictionary.read_dictionary(dictionary_config).items()
    }
    if idiom_tokens := config.stream.idiom_tokens:
        idioms = _list_idioms(dictionary.read_dictionary(idiom_tokens.dictionary), train_questions)
        definitions = dict.fromkeys(idioms, "") | definitions
    torch.manual_seed(seed)
    return serialization.build_model(config, sources, definitions)


def build_batch_schedule(spec: FineTuneSpec, questions: list[Question], store: ResultStore) -> schedules.BatchSchedule:
    """Return the indices into the training split `questions` for each step of `spec`."""
    if spec.schedule:
        return schedules.build_explicit_schedule(spec.schedule.to_numpy(), len(questions), spec.recipe)
    if spec.curriculum:
        teacher_tables = [load_dependency(teacher, store).table for teacher in spec.curriculum.teachers]
        easiness = cross_review.aggregate_teacher_scores(teacher_tables)["easiness"].to_numpy()
        passage_lengths = np.array([len(question.passage) for question in questions])
        return schedules.build_curriculum_schedule(spec.curriculum, easiness, passage_lengths, spec.recipe, spec.seed)
    example_indices = np.flatnonzero(_get_block_mask(spec, questions)) if spec.block else np.arange(len(questions))
    return schedules.build_random_schedule(example_indices, spec.recipe, spec.seed)


def load_pretraining_corpus(spec: PretrainSpec) -> tuple[list[str], set[str]]:
    """Return the corpus texts that contain an idiom, and the idioms of the dictionary and of the training options."""
    splits = datasets.load(spec.data)
    entries = dictionary.read_dictionary(spec.dictionary)
    idioms = _list_idioms(entries, splits["train"])
    all_texts = corpus.build_corpus(
        splits, entries, spec.corpus.path if spec.corpus else None, with_passages=not spec.dictionary_only
    )
    texts = [text for text in all_texts if any(is_idiom for _, is_idiom in masking.find_idioms(text, idioms))]
    if not texts:
        raise InputError(
            f"None of the {len(all_texts)} texts of the pre-training corpus contains a four-character idiom "
            "from the dictionary. Set `dictionary`, `corpus` or `passages`."
        )
    return texts, idioms


def build_training_record(trainer: Trainer) -> dict[str, Any]:
    """Return the fields of a result's or a model's record that describe its training."""
    state = trainer.state
    loss_curve = []
    if state.losses:
        for steps in np.array_split(np.arange(state.completed_steps), min(state.completed_steps, MAX_LOSS_POINTS)):
            end = int(steps[-1]) + 1
            loss_curve.append((end, round(float(np.mean(state.losses[steps[0] : end])), 3)))
    return {
        "hardware": trainer.hardware.describe(),
        "updates": state.completed_steps,
        "best_update": state.best_step,
        "training_seconds": round(state.training_seconds, 1),
        "dev": state.dev_accuracies,
        "loss": loss_curve,
        "early_losses": state.losses[:RECORDED_EARLY_STEPS],
    }


def _write_dynamics(path: Path, trainer: Trainer, schedule: schedules.BatchSchedule, spec: FineTuneSpec) -> None:
    """Write the answer's probability during training, with a row for each question and a column for each epoch."""
    rows = schedule.batches[: trainer.state.completed_steps].ravel()
    losses = trainer.get_example_losses().numpy()
    # A run that resumed from a checkpoint in format 1 lacks the losses of its first steps.
    if not len(rows) or len(losses) != len(rows):
        return
    questions = datasets.load(spec.data)["train"]
    all_rows = np.flatnonzero(_get_block_mask(spec, questions)) if spec.block else np.arange(len(questions))
    # The examples that only fill the last batch count towards the last epoch.
    epoch_count = math.ceil((len(rows) - spec.recipe.batch_size + 1) / len(all_rows))
    epochs = np.minimum(np.arange(len(rows)) // len(all_rows) + 1, epoch_count)
    table = pd.Series(np.exp(-losses)).groupby([rows, epochs]).mean().unstack().reindex(all_rows)
    table.add_prefix("epoch ").astype(np.float16).to_parquet(path, compression="zstd")


def _list_idioms(entries: Mapping[str, dictionary.IdiomEntry], train_questions: Sequence[Question]) -> set[str]:
    return entries.keys() | {option for question in train_questions for option in question.options}


def _resolve_source(config: EncoderConfig, store: ResultStore, *, with_weights: bool) -> ModelSource:
    if config.pretraining and with_weights:
        return ModelSource(load_dependency(config.pretraining, store).weights_directory)
    return ModelSource(hub.resolve_checkpoint_directory(config.checkpoint), has_weights=with_weights)


def _get_block_mask(spec: FineTuneSpec, questions: list[Question]) -> np.ndarray:
    """Return the (num_questions,) mask of the training questions in a teacher's block."""
    block = spec.block
    assert block is not None
    group_ids = get_document_ids(questions) if block.by == "document" else list(range(len(questions)))
    group_count = len(set(group_ids))
    if group_count < block.count:
        raise InputError(
            f"Cross review with blocks={block.count} requires at least {block.count} {block.by}s, "
            f"but the training split has {group_count}."
        )
    return cross_review.assign_blocks(group_ids, block.count, spec.seed) == block.index
