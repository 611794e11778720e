"""Fine-tuning on multiple-choice questions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from mrcrepro.config.specs import TrainingConfig
from mrcrepro.data.question import Question
from mrcrepro.errors import InputError
from mrcrepro.kernels.padding import to_device
from mrcrepro.methods.schedules import BatchSchedule, build_random_schedule
from mrcrepro.models.multiple_choice import MultipleChoiceModel, TokenizedQuestion
from mrcrepro.training.activation_cache import attach_activation_cache
from mrcrepro.training.hardware import Hardware
from mrcrepro.training.prediction import check_lengths
from mrcrepro.training.prototypes import prepare_prototypes
from mrcrepro.training.state import StepMetrics
from mrcrepro.training.trainer import Trainer, TrainingExample


@dataclass
class MultipleChoiceObjective:
    """Cross-entropy over the options of each question."""

    model: MultipleChoiceModel
    questions: Sequence[Question]

    def build_examples(self, example_indices: Sequence[int], step: int) -> list[TrainingExample[TokenizedQuestion]]:
        """Tokenize the questions at `example_indices`."""
        examples = []
        for index in example_indices:
            question = self.questions[index]
            if question.answer is None:
                raise InputError(f"Training question {question.id} has no answer.")
            inputs = self.model.tokenize(question)
            examples.append(TrainingExample(inputs, [question.answer], inputs.num_tokens))
        return examples

    def compute_loss(self, examples: list[TrainingExample[TokenizedQuestion]]) -> Tensor:
        """Return the (num_examples,) cross-entropy of the (num_examples, max_options) logits."""
        labels = to_device(np.concatenate([example.labels for example in examples]), self.model.device)
        logits = self.model([example.inputs for example in examples])
        return F.cross_entropy(logits, labels, reduction="none")


def finetune(
    model: MultipleChoiceModel,
    splits: Mapping[str, Sequence[Question]],
    config: TrainingConfig,
    *,
    schedule: BatchSchedule | None = None,
    seed: int = 0,
    hardware: Hardware | None = None,
    cache_directory: Path | None = None,
    checkpoint_path: Path | None = None,
    callback: Callable[[StepMetrics], None] | None = None,
    load_best_weights: bool = True,
) -> Trainer:
    """Fine-tune `model` in place on `splits["train"]`, evaluating on `splits["dev"]`, and return its trainer.

    `schedule` holds indices into the training split, and defaults to `config.epochs` shuffled epochs. If
    `cache_directory` is given, the frozen layers' outputs for all splits are computed once and kept there. The model
    ends at its best weights on dev, or at its last if `load_best_weights` is False. `Trainer` describes the rest.
    """
    schedule = schedule or build_random_schedule(np.arange(len(splits["train"])), config, seed)
    num_steps = len(schedule.batches)
    questions = [question for name, split in splits.items() if num_steps or name != "train" for question in split]
    check_lengths(model, questions)
    objective = MultipleChoiceObjective(model, splits["train"])
    trainer = Trainer(objective, config, num_steps, dev_questions=splits.get("dev", ()), seed=seed, hardware=hardware)
    if cache_directory and num_steps:
        attach_activation_cache(model, questions, cache_directory, trainer.hardware.micro_batch_tokens)
    prepare_prototypes(trainer, splits["train"], schedule, questions)
    trainer.train(schedule, checkpoint_path, callback)
    if load_best_weights:
        trainer.load_best_weights()
    return trainer
