"""Computation of a model's idiom prototypes from its training questions, before the first step."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched

import numpy as np

from mrcrepro.data.question import Question
from mrcrepro.methods.prototypes import Prototypes, Vector
from mrcrepro.methods.schedules import BatchSchedule
from mrcrepro.models.prototypes import PretrainedStates, PrototypesForCloze, TokenizedBlank
from mrcrepro.training.micro_batching import map_micro_batches
from mrcrepro.training.prediction import PREDICTION_CHUNK_SIZE
from mrcrepro.training.trainer import Trainer
from mrcrepro.utils.progress import track_progress

# The number of training questions from which the means of contexts and candidates are estimated.
MEAN_SAMPLE_SIZE = 256


def prepare_prototypes(
    trainer: Trainer, train: Sequence[Question], schedule: BatchSchedule, all_questions: Sequence[Question]
) -> None:
    """If the trainer's model has prototypes, fit them to the questions of `train` that `schedule` uses."""
    if isinstance(trainer.model, PrototypesForCloze) and schedule.batches.size:
        # A teacher's schedule has one block, and the other blocks' answers must stay unread.
        scheduled_questions = [train[index] for index in np.unique(schedule.batches).tolist()]
        fit_prototypes(trainer.model, scheduled_questions, all_questions, trainer.hardware.micro_batch_tokens)


def fit_prototypes(
    model: PrototypesForCloze, train: Sequence[Question], all_questions: Sequence[Question], micro_batch_tokens: int
) -> None:
    """Compute the prototypes of `model` from `train`, the only questions whose answers are read.

    The encodings and definitions of `all_questions`, which include `train`, are kept for later steps and evaluations.
    """
    model.eval()
    model.prototypes = prototypes = Prototypes()
    sample = train[:: len(train) // MEAN_SAMPLE_SIZE + 1]
    sample_states = [states for _, states in _iter_pretrained_states(model, sample, micro_batch_tokens)]
    prototypes.means["context"] = np.mean([states.context for states in sample_states], axis=0)
    prototypes.means["candidate"] = np.concatenate([states.candidates for states in sample_states]).mean(axis=0)

    question_states = _iter_pretrained_states(model, all_questions, micro_batch_tokens)
    model.encodings = {
        question: model.encode_blank(states)
        for question, states in track_progress(question_states, "contexts", len(all_questions))
    }
    model.fitted_questions = {question for question in train if question.answer is not None}
    # A repeated blank is added once. Otherwise its copy would remain in the sum, and reveal its answer in training.
    contexts = {
        (question.options[question.answer], question.passage, question.blank): model.encodings[question].context
        for question in train
        if question.answer is not None
    }
    for (answer, _, _), context in contexts.items():
        prototypes.context_sums[answer] = context + prototypes.context_sums.get(answer, 0)

    _encode_definitions(model, train, micro_batch_tokens)
    if prototypes.definitions:
        prototypes.means["definition"] = np.mean(list(prototypes.definitions.values()), axis=0)
    _encode_definitions(model, all_questions, micro_batch_tokens)


def _iter_pretrained_states(
    model: PrototypesForCloze, questions: Sequence[Question], micro_batch_tokens: int
) -> Iterator[tuple[Question, PretrainedStates]]:
    def encode(tokenized: list[TokenizedBlank], indices: list[int]) -> list[tuple[Question, PretrainedStates]]:
        batch = [tokenized[index] for index in indices]
        frozen_states = model.streams[0].get_frozen_states([item.streams[0][0] for item in batch])
        states = model.compute_pretrained_states(batch, frozen_states)
        return list(zip((item.question for item in batch), states, strict=True))

    for chunk in batched(questions, PREDICTION_CHUNK_SIZE, strict=False):
        tokenized = list(map(model.tokenize, chunk))
        token_counts = [item.num_tokens for item in tokenized]
        for pairs in map_micro_batches(partial(encode, tokenized), token_counts, micro_batch_tokens, model):
            yield from pairs


def _encode_definitions(model: PrototypesForCloze, questions: Sequence[Question], micro_batch_tokens: int) -> None:
    """Add the missing definition vectors of the options of `questions` to the prototypes of `model`."""
    inputs = list(model.build_missing_definition_inputs(questions).items())
    if not inputs:
        return
    if cache := model.streams[0].cache:
        cache.populate([sequence for _, sequence in inputs], micro_batch_tokens)

    def encode(indices: list[int]) -> dict[str, Vector]:
        return model.encode_definitions(dict(inputs[index] for index in indices))

    outputs = map_micro_batches(encode, [len(sequence) for _, sequence in inputs], micro_batch_tokens, model)
    vectors = (item for output in outputs for item in output.items())
    model.prototypes.definitions.update(track_progress(vectors, "definitions", len(inputs)))
