"""Building, saving and loading models. docs/models.md describes the directory format."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from mrcrepro.config import specs
from mrcrepro.errors import InputError, get_first_line
from mrcrepro.methods.prototypes import Prototypes
from mrcrepro.models.baselines import BiLSTMForCloze, MaskedLMForCloze
from mrcrepro.models.export import export_stream, get_layer_parameters
from mrcrepro.models.idiom_tokens import get_tokens_path, save_idiom_tokens
from mrcrepro.models.loading import ModelSource, check_vocabulary_size
from mrcrepro.models.multiple_choice import EncoderForMultipleChoice, MultipleChoiceModel
from mrcrepro.models.overlap import OverlapForMultipleChoice
from mrcrepro.models.prototypes import PrototypesForCloze

FORMAT_VERSION = 2
CONFIG_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
EXTRA_WEIGHTS_FILE = "extra.safetensors"
PROTOTYPES_FILE = "prototypes.safetensors"

# Keyed by `ModelConfig.head`.
MODEL_CLASSES: dict[str, type[MultipleChoiceModel]] = {
    "choice": EncoderForMultipleChoice,
    "masked_lm": MaskedLMForCloze,
    "bilstm": BiLSTMForCloze,
}

# Format 1 named tensors by module attribute. Each pattern matches complete path components, and they apply in order.
_FORMAT_1_RENAMES = {
    "^unit": "classifier",
    "^head": "lm_head",
    "^characters": "embedding",
    r"embeddings\.words": "embeddings.word_embeddings",
    r"embeddings\.positions": "embeddings.position_embeddings",
    r"embeddings\.segments": "embeddings.token_type_embeddings",
    r"embeddings\.norm": "embeddings.layer_norm",
    r"embeddings\.widen": "embeddings.projection",
    r"encoder\.frozen": "encoder.frozen_layers",
    r"encoder\.trained": "encoder.trainable_layers",
    r"mgia\.blocks": "mgia.layers",
    "merge": "attention_output",
    "widen": "intermediate",
    "narrow": "output",
}


def migrate_tensor_name(name: str) -> str:
    """Convert a parameter name in a format-1 model or training checkpoint to the current name. It is idempotent."""
    for pattern, replacement in _FORMAT_1_RENAMES.items():
        name = re.sub(rf"\b{pattern}\b", replacement, name)
    return name


def build_model(
    spec: specs.ModelConfig, sources: list[ModelSource], definitions: Mapping[str, str]
) -> MultipleChoiceModel:
    """Instantiate the class of `spec.head` on the CPU, in float32. `MultipleChoiceModel` describes the arguments."""
    model_class = OverlapForMultipleChoice if spec.overlap_features else MODEL_CLASSES[spec.head]
    model = (PrototypesForCloze if spec.prototypes else model_class)(spec, sources, definitions)
    for source, preprocessor in zip(sources, model.preprocessors, strict=True):
        # The BiLSTM sizes its embeddings from the tokenizer, and a saved model was checked when it was trained.
        if model.streams and source.has_weights:
            check_vocabulary_size(source.directory, preprocessor.tokenizer.max_token_id)
    return model


def save_pretrained(model: MultipleChoiceModel, directory: Path, stream_index: int = 0) -> None:
    """Write one stream and its tokenizer to `directory` as a transformers checkpoint."""
    tokenizer = model.preprocessors[stream_index].tokenizer
    tokenizer.hf_tokenizer.save_pretrained(directory)
    if idiom_tokens := model.spec.streams[stream_index].idiom_tokens:
        save_idiom_tokens(tokenizer, directory, idiom_tokens.unit)
    if model.streams:  # The BiLSTM has a tokenizer, but no transformers encoder.
        exported = export_stream(model, stream_index)
        exported.config.save_pretrained(directory)
        _write_parameters(exported.parameters, directory / WEIGHTS_FILE)


def save_model(model: MultipleChoiceModel, directory: Path, record: dict[str, Any]) -> None:
    """Write `model`, whose parameters must be float32, and its provenance `record` to `directory`."""
    for stream_index in range(len(model.spec.streams)):
        save_pretrained(model, _get_stream_directory(directory, stream_index), stream_index)
    extra_path = directory / EXTRA_WEIGHTS_FILE
    if extra_parameters := _get_parameters_by_file(model, directory).get(extra_path):
        _write_parameters(extra_parameters, extra_path)
    if isinstance(model, PrototypesForCloze):
        model.prototypes.save(directory / PROTOTYPES_FILE)
    metadata = {
        "format": FORMAT_VERSION,
        "record": record,
        "model": _remove_paths(model.spec).model_dump(mode="json"),
        "definitions": {idiom: text for idiom, text in model.preprocessors[0].definitions.items() if text},
    }
    (directory / CONFIG_FILE).write_text(json.dumps(metadata, ensure_ascii=False, indent=1), "utf-8")


def load_model(directory: Path) -> tuple[MultipleChoiceModel, dict[str, Any]]:
    """Return the model in `directory`, of any format up to `FORMAT_VERSION`, and its provenance record."""
    try:
        metadata = json.loads((directory / CONFIG_FILE).read_bytes())
        version = metadata["format"]
        if version > FORMAT_VERSION:
            raise InputError(
                f"The model in {directory} has format {version}, but this version of mrcrepro reads formats up to "
                f"{FORMAT_VERSION}. Upgrade mrcrepro."
            )
        spec = specs.ModelConfig(**metadata["model"])
        sources = [
            ModelSource(_get_stream_directory(directory, stream_index, version), has_weights=False)
            for stream_index in range(len(spec.streams))
        ]
        for stream, source in zip(spec.streams, sources, strict=True):
            if stream.idiom_tokens:
                # Raises if the file is missing, in which case `build_model` would assign other token ids.
                get_tokens_path(source.directory, stream.idiom_tokens.unit).stat()
        model = build_model(spec, sources, metadata["definitions"])
        if version == 1:
            tensors = safetensors.torch.load_file(directory / WEIGHTS_FILE)
            tensors = {migrate_tensor_name(name): tensor for name, tensor in tensors.items()}
            _copy_to_parameters(tensors, dict(model.named_parameters()))
        else:
            for path, parameters in _get_parameters_by_file(model, directory).items():
                _copy_to_parameters(safetensors.torch.load_file(path), parameters)
        if isinstance(model, PrototypesForCloze):
            model.prototypes = Prototypes.load(directory / PROTOTYPES_FILE)
        return model, metadata["record"]
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(
            f"{directory} is not a complete model directory from `mrcrepro train` ({get_first_line(error)})."
        ) from None


def _get_stream_directory(directory: Path, stream_index: int, version: int = FORMAT_VERSION) -> Path:
    """Return a stream's directory. Format 2 keeps the first stream at the top level, for `from_pretrained`."""
    return directory if version > 1 and stream_index == 0 else directory / f"stream{stream_index}"


def _get_parameters_by_file(model: MultipleChoiceModel, directory: Path) -> dict[Path, dict[str, nn.Parameter]]:
    """Assign every parameter of `model` a file in `directory` and a tensor name in that file."""
    files = {}
    extra: dict[str, nn.Parameter] = {}
    for stream_index, stream in enumerate(model.streams):
        path = _get_stream_directory(directory, stream_index) / WEIGHTS_FILE
        files[path] = export_stream(model, stream_index).parameters
        for layer_index, layer in enumerate(stream.mgia.layers if stream.mgia else ()):
            extra |= get_layer_parameters(layer, "bert", f"streams.{stream_index}.mgia.layer.{layer_index}")
    assigned = {parameter for parameters in (*files.values(), extra) for parameter in parameters.values()}
    extra |= {name: parameter for name, parameter in model.named_parameters() if parameter not in assigned}
    if extra:
        files[directory / EXTRA_WEIGHTS_FILE] = extra
    return files


def _write_parameters(parameters: Mapping[str, nn.Parameter], path: Path) -> None:
    arrays = {}
    for name, parameter in parameters.items():
        if parameter.dtype != torch.float32:
            raise ValueError(f"{name} has dtype {parameter.dtype}: restore its float32 values before saving.")
        arrays[name] = parameter.detach().cpu().contiguous().numpy()
    # Unlike the torch writer, the numpy writer accepts one tensor under several names, which ALBERT needs.
    path.write_bytes(safetensors.numpy.save(arrays, metadata={"format": "pt"}))


@torch.no_grad()
def _copy_to_parameters(tensors: Mapping[str, Tensor], parameters: Mapping[str, nn.Parameter]) -> None:
    for name, parameter in parameters.items():
        if name not in tensors:
            raise ValueError(f"tensor {name} is missing")
        if tensors[name].shape != parameter.shape:
            raise ValueError(f"tensor {name} has shape {list(tensors[name].shape)}, expected {list(parameter.shape)}")
        parameter.copy_(tensors[name])


def _remove_paths(value: Any) -> Any:
    """Replace each local path in a spec by its last component. Loading a saved model resolves none of them."""
    match value:
        case specs.CheckpointConfig(source=source) if Path(source).is_absolute() or Path(source).expanduser().exists():
            return value.replace(source=Path(source).name)
        case specs.DictionaryConfig(path=str(path)) | specs.CorpusConfig(path=path):
            return value.replace(path=Path(path).name)
        case specs.DatasetConfig(files=files):
            return value.replace(files=tuple((split, Path(path).name) for split, path in files))
        case specs.BaseConfig():
            return value.replace(**{name: _remove_paths(field) for name, field in value})
    return value
