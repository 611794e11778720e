"""Defaults that depend on a user's training questions and hardware. docs/own-data.md gives their measurements."""

import logging
import math
import re
from collections import Counter
from typing import Any

from mrcrepro import hub
from mrcrepro.config.sections import CURRICULUM_SETTINGS, TaskSettings
from mrcrepro.config.settings import Settings, load_settings
from mrcrepro.config.specs import CheckpointConfig
from mrcrepro.data.question import BLANK, Question
from mrcrepro.experiments.idm import PROTOTYPES_ARM
from mrcrepro.methods.overlap import split_words
lazy from mrcrepro.models.loading import read_max_length
lazy from mrcrepro.training.hardware import get_hardware

ENGLISH_CHECKPOINT = "google-bert/bert-base-uncased"
MIN_ENGLISH_FRACTION = 0.8
LANGUAGE_SAMPLE_SIZE = 1000

READING_BATCH_SIZE = 16
READING_LEARNING_RATE = 2e-4
# A curriculum and its teachers train for more epochs, with no early stopping.
CURRICULUM_LEARNING_RATE = 1e-4
MIN_EPOCHS = {"reading": 3, "cloze": 1}
# CTS needs this many for its complete stages and a closing pass.
MIN_CURRICULUM_EPOCHS = 8
MIN_UPDATES = 40
EVALUATIONS = 6
PATIENCE = 3

# On CUDA, a reading file of this size takes these settings from the `paper` profile, which trains every layer.
FULL_MODEL_QUESTIONS = 3000
FULL_MODEL_SETTINGS = ("layers", "trained_layers", "layout", "dropout", "learning_rate")

MIN_IDIOM_FRACTION = 0.8
# The prototypes model ignores these settings, or needs a checkpoint with a masked-LM head.
BASELINE_SETTINGS = ("cloze.checkpoint", "cloze.layout", "cloze.pooling", "cloze.trained_layers", "cloze.head")

logger = logging.getLogger(__name__)


def select_method(settings: Settings, train: list[Question]) -> str:
    """Return the default method: under `laptop`, prototypes for idiom blanks, unless BASELINE_SETTINGS are given."""
    is_default_encoder = settings.profile == "laptop" and settings.explicit_names.isdisjoint(BASELINE_SETTINGS)
    return PROTOTYPES_ARM if is_default_encoder and has_idiom_blanks(train) else "baseline"


def has_idiom_blanks(questions: list[Question]) -> bool:
    """Return whether `questions` are blanks, with four Chinese characters in over MIN_IDIOM_FRACTION of the options."""
    options = [option for question in questions for option in question.options]
    idiom_count = sum(bool(re.fullmatch(r"[\u4e00-\u9fff]{4}", option)) for option in options)
    return questions[0].is_cloze and idiom_count > MIN_IDIOM_FRACTION * len(options)


def adapt_settings(
    settings: Settings, train: list[Question], *, is_curriculum: bool, has_prototypes: bool = False
) -> Settings:
    """Return `settings` with defaults for the training split `train`. A value that the user gave is never changed.

    Every profile gets a checkpoint for the language. Only `laptop`, the default profile, gets a length and a recipe.
    """
    section = "cloze" if train[0].is_cloze else "reading"
    task: TaskSettings = getattr(settings, section)
    explicit_names = {name.removeprefix(f"{section}.") for name in settings.explicit_names}

    def set_defaults(**values: Any) -> None:
        nonlocal task
        task = task.replace(**{name: value for name, value in values.items() if name not in explicit_names})

    for name in CURRICULUM_SETTINGS if is_curriculum else ():
        if f"curriculum_{name}" in explicit_names and (value := getattr(task, f"curriculum_{name}")) is not None:
            task = task.replace(**{name: value})
            explicit_names.add(name)
    if "checkpoint" not in explicit_names and is_english(train):
        logger.info("The questions are in the Latin alphabet, so checkpoint=%s, an English model.", ENGLISH_CHECKPOINT)
        set_defaults(checkpoint=ENGLISH_CHECKPOINT)
    if settings.profile != "laptop":
        return settings.replace(**{section: task})

    # On ChID, whole passages cost twice the profile's `max_length`, and do not improve the prototypes' features.
    if not (has_prototypes and has_idiom_blanks(train)):
        # Batches have no padding, so a short question costs the same at any `max_length`.
        checkpoint_directory = hub.resolve_checkpoint_directory(CheckpointConfig(source=task.checkpoint))
        set_defaults(max_length=read_max_length(checkpoint_directory))
    question_count = min(len(train), task.questions or len(train))
    min_epochs: float = MIN_CURRICULUM_EPOCHS if is_curriculum else MIN_EPOCHS[section]
    if section == "reading":
        learning_rate = CURRICULUM_LEARNING_RATE if is_curriculum else READING_LEARNING_RATE
        set_defaults(batch_size=READING_BATCH_SIZE, learning_rate=learning_rate)
        is_large = question_count >= FULL_MODEL_QUESTIONS and explicit_names.isdisjoint(FULL_MODEL_SETTINGS)
        if is_large and get_hardware().device.type == "cuda":
            paper = load_settings("paper").reading
            set_defaults(**{name: getattr(paper, name) for name in (*FULL_MODEL_SETTINGS, "batch_size")})
            min_epochs = paper.epochs
        # The paper layout stays the papers' model, which `AutoModelForMultipleChoice` loads.
        set_defaults(overlap_features=task.layout == "shared")
    epochs = max(min_epochs, math.ceil(MIN_UPDATES * task.batch_size / question_count))
    set_defaults(epochs=epochs, evaluations=EVALUATIONS)
    # Early stopping would cut a curriculum's stages, or a number of epochs that the user gave.
    if not is_curriculum and "epochs" not in explicit_names and task.evaluations:
        set_defaults(patience=PATIENCE)
    return settings.replace(**{section: task})


def is_english(questions: list[Question]) -> bool:
    """Return whether over MIN_ENGLISH_FRACTION of the words are ASCII. Any other letter counts as one word."""
    counts: Counter[bool] = Counter()
    for question in questions[:: len(questions) // LANGUAGE_SAMPLE_SIZE + 1]:
        text = " ".join((question.passage.replace(BLANK, " "), question.question, *question.options))
        counts.update(word.isascii() for word in split_words(text) if word.isalpha())
    return counts[True] > MIN_ENGLISH_FRACTION * counts.total()
