"""The scale of a set of runs: a short name, and one sentence on their model, data and training length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from mrcrepro.config import specs
from mrcrepro.config.settings import Settings
from mrcrepro.config.specs import AccuracyByTypeSpec, FineTuneSpec, PretrainSpec, RunSpec
from mrcrepro.data.datasets import SPLIT_SIZES
from mrcrepro.runner.cost_model import BASE_LAYER_COUNT
from mrcrepro.runner.store import RunResult

DATASET_NAMES = {
    "c3": "C3",
    "chid": "ChID",
    "chid-small": "small ChID",
    "synthetic": "synthetic questions",
    "idiom-examples": "dictionary examples",
    "idiom-definitions": "dictionary definitions",
    "files": "own files",
}


@dataclass(frozen=True)
class Scale:
    """A name that fits a table cell, and the sentence that defines it."""

    name: str
    description: str

    def __str__(self) -> str:
        return f'Scale "{self.name}": {self.description}'


def describe_scale(run_specs: Sequence[RunSpec], settings: Settings) -> Scale:
    """Return the scale of `run_specs`, with the overrides of `settings`."""
    overrides = [f"{name} = {value}" for name, value in get_scale_overrides(settings).items()]
    return _describe_runs(run_specs, settings, f"; overrides: {', '.join(overrides)}." if overrides else ".")


def describe_model(spec: FineTuneSpec, settings: Settings) -> str:
    """Return the model, data and training length of `spec`, which need not come from the profile of `settings`."""
    return _describe_runs([spec], settings, ".").description


def _describe_runs(run_specs: Sequence[RunSpec], settings: Settings, suffix: str) -> Scale:
    """Multiple-choice models take precedence over cloze baselines, and the first of them represents the rest."""
    if not run_specs:
        return Scale(settings.profile, f"no runs{suffix}")
    name = f"{settings.profile}, {DATASET_NAMES[run_specs[0].data.name]}"
    data = _describe_dataset(run_specs[0].data)
    unwrapped = [spec.run if isinstance(spec, AccuracyByTypeSpec) else spec for spec in run_specs]
    training_specs = [spec for spec in unwrapped if isinstance(spec, FineTuneSpec | PretrainSpec)]
    if not training_specs:
        return Scale(name, data + suffix)

    finetune_specs = [spec for spec in training_specs if isinstance(spec, FineTuneSpec)]
    choice_specs = [
        spec
        for spec in finetune_specs
        if spec.model.head == "choice" or (spec.model.head == settings.cloze.head and spec.recipe.epochs)
    ]
    spec = (choice_specs or training_specs)[0]
    encoder = spec.model.stream if isinstance(spec, FineTuneSpec) else spec.stream
    epochs = f"{spec.recipe.epochs:g} epoch{'' if spec.recipe.epochs == 1 else 's'}"
    name_parts = [name, epochs]
    model = _describe_encoder(encoder)
    if encoder.trained_layers == 0:
        name_parts.append("frozen")
        model += " (frozen)"
    elif encoder.trained_layers is not None and spec.recipe.epochs:
        model += f" ({_describe_frozen_layers(encoder, encoder.trained_layers)})"
    if second := next((spec.model.second for spec in choice_specs if spec.model.second), None):
        name_parts.append("two streams")
        model += f" with {_describe_encoder(second.stream)} as second stream"

    if isinstance(spec, PretrainSpec):
        data = f"the pre-training corpus for {data}"
    elif spec.block:
        data = f"one of {spec.block.count} blocks of {data}"
    training = f"trained for {'up to ' if spec.recipe.patience else ''}{epochs} on {data}"
    if not spec.recipe.epochs:
        training = f"scored on {data} without fine-tuning"

    inputs = f"at {encoder.max_length} tokens"
    layouts = list(dict.fromkeys(spec.model.stream.layout for spec in choice_specs))
    if len(layouts) > 1:
        name_parts.append("both layouts")
        inputs += " in both layouts"
    elif layouts:
        inputs += f" in the {layouts[0]} layout"
    if stream := next((spec.model.stream for spec in choice_specs[1:] if spec.model.prototypes), None):
        inputs += f"; the prototypes model has {_describe_frozen_layers(stream, stream.trained_layers or 0)}"
    return Scale(", ".join(name_parts), f"{model}, {training}, {inputs}{suffix}")


def mark_mixed_hardware(scale: Scale, runs: Mapping[tuple[str, int], object]) -> Scale:
    """Return `scale`, marked if the results in `runs`, by (arm, seed), differ in precision or in the kind of device."""
    arms_by_hardware: dict[str, dict[str, None]] = {}
    for (arm, _), run in runs.items():
        if isinstance(run, RunResult) and (hardware := run.record.get("hardware")):
            arms_by_hardware.setdefault(f"{hardware['precision']} on {hardware['device']}", {})[arm] = None
    if len(arms_by_hardware) < 2:
        return scale
    # The largest group is not listed, so that the caption of a large grid stays short.
    *minorities, majority = sorted(arms_by_hardware, key=lambda name: len(arms_by_hardware[name]))
    groups = "".join(f"{name} for runs of {'; '.join(arms_by_hardware[name])}, " for name in minorities)
    note = f"Mixed hardware: {groups}and {majority} for the rest, so differences between arms include its effect."
    return Scale(f"{scale.name}, mixed hardware", f"{scale.description} {note}")


def get_scale_overrides(settings: Settings) -> dict[str, Any]:
    """Return the settings that differ from the profile's, without seeds.

    A `curriculum_` value that was reset to None is listed as the setting that applies instead.
    """
    overrides = {}
    for name, value in settings.get_overrides().items():
        if name.startswith("reading.curriculum_") and value is None:
            field_name = name.removeprefix("reading.curriculum_")
            overrides[f"reading.{field_name}"] = getattr(settings.reading, field_name)
        else:
            overrides[name] = value
    return {name: value for name, value in overrides.items() if not name.endswith("seeds")}


def _describe_dataset(dataset: specs.DatasetConfig) -> str:
    name = DATASET_NAMES[dataset.name]
    if dataset.questions and dataset.name in SPLIT_SIZES:
        return f"{dataset.questions:,} questions of {name}"
    return {"c3": "all of C3", "chid": "all of ChID", "chid-small": "the small ChID split"}.get(dataset.name, name)


def _describe_frozen_layers(encoder: specs.EncoderConfig, trained_layers: int) -> str:
    # A caption needs no download, so the depth is known only from `layers` or from a base model's name.
    is_base_model = PurePath(encoder.checkpoint.source).name.startswith("bert-base-")
    num_layers = encoder.layers or (BASE_LAYER_COUNT if is_base_model else None)
    if not trained_layers:
        return "all layers frozen"
    if num_layers and trained_layers >= num_layers:
        return "embeddings frozen"
    return f"all but the last {'layer' if trained_layers == 1 else f'{trained_layers} layers'} frozen"


def _describe_encoder(encoder: specs.EncoderConfig) -> str:
    checkpoint_name = PurePath(encoder.checkpoint.source).name
    return f"the first {encoder.layers} layers of {checkpoint_name}" if encoder.layers else checkpoint_name
