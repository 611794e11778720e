"""The settings in each section of a profile, with their types. params/paper.yaml documents each one."""

import os
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from mrcrepro.config import specs
from mrcrepro.config.specs import (
    HeadAllocation,
    NonNegativeFloat,
    NonNegativeInt,
    OptimizerName,
    PositiveFloat,
    PositiveInt,
    Ratio,
)

# The `reading` settings that have a `curriculum_` counterpart.
CURRICULUM_SETTINGS = ("seeds", "epochs", "evaluations", "learning_rate")


def _validate_seeds(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError("Input should be one or more different seeds")
    return seeds


Seeds = Annotated[tuple[NonNegativeInt, ...], AfterValidator(_validate_seeds)]
UserPath = Annotated[str, AfterValidator(os.path.expanduser)]


class TaskSettings(specs.BaseEncoderConfig, specs.TrainingConfig):
    """The settings that both tasks have."""

    seeds: Seeds
    data: specs.DatasetName
    questions: PositiveInt | None
    checkpoint: str
    roberta_checkpoint: str | None
    layout_questions: NonNegativeInt


class ReadingSettings(TaskSettings):
    """The settings of multiple-choice reading comprehension (SACCL)."""

    data: Literal["c3", "synthetic"]
    albert_checkpoint: str | None
    overlap_features: StrictBool
    blocks: Annotated[PositiveInt, Field(ge=2)]
    other_blocks: tuple[Annotated[PositiveInt, Field(ge=2)], ...]
    blocks_by: Literal["document", "question"]
    buckets: Literal["score", "equal"]
    cycles: PositiveInt
    way_back: Literal["add_easier", "drop_hardest"]
    until_convergence: StrictBool
    control_questions: PositiveInt
    control_length: PositiveInt
    curriculum_seeds: Seeds | None
    curriculum_epochs: NonNegativeFloat | None
    curriculum_evaluations: NonNegativeInt | None
    curriculum_learning_rate: PositiveFloat | None
    searched_learning_rates: tuple[PositiveFloat, ...]
    random_buckets: StrictBool

    def with_curriculum_protocol(self) -> ReadingSettings:
        """Return a copy in which each `curriculum_` value that is not None replaces its counterpart."""
        values = {name: getattr(self, f"curriculum_{name}") for name in CURRICULUM_SETTINGS}
        return self.replace(**{name: value for name, value in values.items() if value is not None})


class ClozeSettings(TaskSettings):
    """The settings of idiom cloze (BERT-IDM)."""

    data: Literal["chid", "chid-small", "idiom-examples", "idiom-definitions"]
    dictionary: UserPath | None
    # YAML parses an unquoted `off` as False.
    smsa: Annotated[
        Literal["pretraining", "both", "off"], BeforeValidator(lambda value: "off" if value is False else value)
    ]
    idiom_tokens: specs.IdiomTokens
    head: Literal["choice", "masked_lm"]
    interaction: StrictBool
    candidate_cls: StrictBool
    mgia_heads: HeadAllocation
    mgia_stride: PositiveInt
    mgia_window: PositiveInt
    mgia_depth: NonNegativeInt
    printed_sets: StrictBool
    printed_stride: StrictBool
    grid_heads: tuple[HeadAllocation, ...]
    grid_strides: tuple[PositiveInt, ...]
    grid_mgia_depth: NonNegativeInt | None
    grid_trained_layers: NonNegativeInt | None
    xlnet_checkpoint: str | None
    second_checkpoint: str | None
    second_layers: PositiveInt | None
    second_max_length: PositiveInt
    second_optimiser: OptimizerName
    second_learning_rate: PositiveFloat
    definitions: StrictBool
    definition_length: PositiveInt
    second_controls: StrictBool
    ordinary_ablations: StrictBool
    compare_readings: StrictBool
    prototype_trained_layers: NonNegativeInt
    bilstm_epochs: NonNegativeFloat
    bilstm_learning_rate: PositiveFloat


class PretrainingSettings(specs.TrainingConfig):
    """The settings of BERT-IDM's continued pre-training."""

    unit: specs.MaskingUnit
    rate: Ratio
    corpus: UserPath | None
    passages: StrictBool
