"""Estimates of the time and disk space of runs: tokens times layers, at this machine's measured throughput."""

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from mrcrepro.config import layers
from mrcrepro.config.specs import CheckpointConfig, DatasetConfig, EncoderConfig, FineTuneSpec, PretrainSpec
from mrcrepro.data import datasets
from mrcrepro.methods.layouts import count_special_tokens
from mrcrepro.methods.masking import TOKEN_SIZES
from mrcrepro.runner.planning import PlannedRun
from mrcrepro.runner.store import ResultStore
lazy from mrcrepro.runner.calibration import ThroughputProfile, measure_throughput

BASE_HIDDEN_SIZE = 768
BASE_LAYER_COUNT = 12
BASE_VOCAB_SIZE = 21_128
# The tokens that `idiom_tokens` adds for the default dictionary.
IDIOM_VOCAB_SIZES = {"halves": 34_300, "whole": 29_500}

START_SECONDS = 1.5
SECONDS_PER_QUESTION = 3e-4
RESULT_BYTES = 60_000

# Costs relative to one layer of BERT-base. The top layer computes only keys and values for most tokens.
TOP_LAYER_COST = 0.35
SHARED_CLOZE_TOP_LAYER_COST = 0.55
SMSA_LAYER_COST = 0.3
# Semantic interaction projects keys and values for all tokens: 2 of a layer's 12 squared hidden sizes, in float32.
INTERACTION_COST = 0.25
BILSTM_COST = 0.25
PREDICTION_HEAD_COST = 4.7
DROPOUT_OVERHEAD = 1.15
# A complete optimizer step, with clipping and the copy of master weights, relative to fused AdamW alone.
OPTIMIZER_OVERHEAD = 3

# The mean length of a definition, as a fraction of `definition_length`.
DEFINITION_FILL_FRACTION = 0.9
TOKENS_PER_ASCII_CHARACTER = 0.22
LENGTH_SAMPLE_SIZE = 300

# The pre-training corpus: its texts from the dictionary, their mean length, and the masked tokens of a text.
DICTIONARY_TEXTS = 6_500
DICTIONARY_TEXTS_PER_QUESTION = 12
DICTIONARY_TOKENS = 35
MASKED_TOKENS = 3
CHID_IDIOM_COUNT = 3_848


@dataclass(frozen=True)
class LengthStatistics:
    """The token counts of a data set: a sample of passage lengths, and the means of the other quantities."""

    passage_lengths: tuple[float, ...]
    question_length: float
    num_options: float
    option_length: float
    is_cloze: bool


# Counted on the training splits, with passages at evenly spaced quantiles, so that a plan needs no download.
_CHID_LENGTHS = LengthStatistics((102, 110, 120, 131, 146, 161, 180, 201, 227, 268), 0, 7, 4, is_cloze=True)
PUBLIC_LENGTH_STATISTICS = {
    "c3": LengthStatistics((32, 41, 49, 63, 84, 123, 246, 349, 497, 710), 12.3, 3.8, 5.5, is_cloze=False),
    "chid": _CHID_LENGTHS,
    "chid-small": _CHID_LENGTHS,
}


@dataclass(frozen=True)
class CostEstimate:
    """Wall time and disk space."""

    seconds: float = 0
    bytes: float = 0

    def __add__(self, other: CostEstimate) -> CostEstimate:
        return CostEstimate(self.seconds + other.seconds, self.bytes + other.bytes)


@dataclass(frozen=True)
class _CheckpointShape:
    model_type: str
    num_layers: int
    hidden_size: int

    @property
    def relative_layer_cost(self) -> float:
        return (self.hidden_size / BASE_HIDDEN_SIZE) ** 2

    def count_parameters(self, num_layers: int, stream: EncoderConfig) -> int:
        """Return the trainable parameters of `stream`, which has `num_layers` trainable layers."""
        embedding_parameters = _count_vocabulary(stream) * self.hidden_size if stream.trained_layers is None else 0
        num_square_matrices = 12 * num_layers + (4 if stream.mgia and stream.mgia.interaction else 0)
        return num_square_matrices * self.hidden_size**2 + embedding_parameters

    def estimate_head_cost(self, stream: EncoderConfig) -> float:
        """Return the masked-LM head's cost for one token, relative to one layer of BERT-base."""
        return PREDICTION_HEAD_COST * self.hidden_size / BASE_HIDDEN_SIZE * _count_vocabulary(stream) / BASE_VOCAB_SIZE


def _count_vocabulary(stream: EncoderConfig) -> int:
    return BASE_VOCAB_SIZE + (IDIOM_VOCAB_SIZES[stream.idiom_tokens.unit] if stream.idiom_tokens else 0)


def _get_token_size(stream: EncoderConfig) -> int:
    """Return the number of characters in each token of an idiom."""
    return TOKEN_SIZES[stream.idiom_tokens.unit if stream.idiom_tokens else "characters"]


def _get_stream_head(spec: FineTuneSpec, stream: EncoderConfig) -> str:
    """Return the head that reads `stream`. A second stream always has the linear classifier."""
    return spec.model.head if stream is spec.model.stream else "choice"


def _has_candidate_cls(stream: EncoderConfig) -> bool:
    return bool(stream.mgia and stream.mgia.candidate_cls)


def estimate_costs(runs: list[PlannedRun], store: ResultStore) -> dict[PlannedRun, CostEstimate]:
    """Return the cost of each of `runs` that has a spec and is not stored, or nothing if no run is pending.

    Cached activations are charged to the first run that reads them.
    """
    if not any(run.state == "pending" for run in runs):
        return {}
    cache_entries: set[object] = set()
    if store.cache_directory.exists():
        for run in runs:
            if run.state == "done" and isinstance(run.spec, FineTuneSpec):
                # Only the side effect is needed: this run's activations are already cached.
                _estimate_finetune_cost(run.spec, measure_throughput(), cache_entries)
    costs = {}
    for run in runs:
        if run.is_stored or run.spec is None:
            continue
        if isinstance(run.spec, FineTuneSpec):
            costs[run] = _estimate_finetune_cost(run.spec, measure_throughput(), cache_entries)
        elif isinstance(run.spec, PretrainSpec):
            costs[run] = _estimate_pretrain_cost(run.spec, measure_throughput())
        else:
            num_questions = sum(datasets.get_split_sizes(run.spec.data).values())
            costs[run] = CostEstimate(START_SECONDS + SECONDS_PER_QUESTION * num_questions, RESULT_BYTES)
    return costs


def sum_costs(costs: dict[PlannedRun, CostEstimate]) -> CostEstimate:
    """Return the total cost of the pending runs in `costs`."""
    return sum((cost for run, cost in costs.items() if run.state == "pending"), CostEstimate())


def count_scored_questions(spec: FineTuneSpec) -> int:
    """Return an upper bound on the number of questions that `spec` scores, with every repeated pass counted."""
    split_sizes = datasets.get_split_sizes(spec.data)
    evaluations = spec.recipe.evaluations
    if spec.block:
        return split_sizes["train"] + split_sizes["dev"] * evaluations
    # Dev's scores at the best and the last weights come from its evaluations. The other held-out splits are scored
    # at both, unless the best weights are the last ones.
    test_size = sum(size for split, size in split_sizes.items() if split not in ("train", "dev"))
    return split_sizes["dev"] * max(evaluations, 1) + test_size * (2 if evaluations > 1 else 1)


def _estimate_text_length(text: str) -> float:
    num_ascii_characters = len(text.encode("ascii", "ignore"))
    return len(text) - num_ascii_characters + TOKENS_PER_ASCII_CHARACTER * num_ascii_characters


def _get_length_statistics(data: DatasetConfig) -> LengthStatistics:
    if data.name in PUBLIC_LENGTH_STATISTICS:
        return PUBLIC_LENGTH_STATISTICS[data.name]
    train = datasets.load(data)["train"]
    sample = train[:: len(train) // LENGTH_SAMPLE_SIZE + 1]
    options = [option for question in sample for option in question.options]
    return LengthStatistics(
        passage_lengths=tuple(_estimate_text_length(question.passage) for question in sample),
        question_length=fmean(_estimate_text_length(question.question) for question in sample),
        num_options=len(options) / len(sample),
        option_length=fmean(max(_estimate_text_length(option), 1) for option in options),
        is_cloze=sample[0].is_cloze,
    )


@cache
def _read_checkpoint_shape(checkpoint: CheckpointConfig) -> _CheckpointShape:
    """Read the shape from a local checkpoint's config.json. Any other checkpoint is assumed to be BERT-base.

    So is one whose config.json is invalid, which `preflight.check_runs` reports.
    """
    config_path = Path(checkpoint.source).expanduser() / "config.json"
    try:
        config = dict(json.loads(config_path.read_bytes()))
    except OSError, ValueError, TypeError:
        config = {}
    return _CheckpointShape(
        model_type=config.get("model_type", "bert"),
        num_layers=config.get("num_hidden_layers", BASE_LAYER_COUNT),
        hidden_size=config.get("hidden_size", BASE_HIDDEN_SIZE),
    )


def _estimate_option_length(stream: EncoderConfig, statistics: LengthStatistics) -> float:
    """Return the mean number of tokens in an option and its definition."""
    definition_length = stream.definitions.length * DEFINITION_FILL_FRACTION if stream.definitions else 0
    return statistics.option_length / _get_token_size(stream) + definition_length


def _estimate_sequence_lengths(stream: EncoderConfig, statistics: LengthStatistics) -> NDArray[np.float64]:
    """Return the length of each sampled passage's sequence with one option, after truncation."""
    special_tokens = count_special_tokens(is_cloze=statistics.is_cloze, has_definitions=bool(stream.definitions))
    fixed_length = statistics.question_length + _estimate_option_length(stream, statistics) + special_tokens
    return np.minimum(np.array(statistics.passage_lengths) + fixed_length, stream.max_length)


def _estimate_tokens(stream: EncoderConfig, head: str, statistics: LengthStatistics) -> tuple[float, float]:
    """Return the mean tokens per question, and that mean weighted by attention's cost on long sequences."""
    lengths = _estimate_sequence_lengths(stream, statistics)
    num_sequences = statistics.num_options if head == "choice" and stream.layout == "paper" else 1
    if head == "choice" and stream.layout == "shared":
        has_separator = bool(stream.definitions) or not statistics.is_cloze
        branch_length = _estimate_option_length(stream, statistics) + has_separator + _has_candidate_cls(stream)
        # `lengths` already counts one option or, for cloze, the masks that replace it.
        num_added_branches = statistics.num_options if statistics.is_cloze else statistics.num_options - 1
        lengths = lengths + branch_length * num_added_branches
    # The factor is 1 at the calibration's sequence length.
    weighted_lengths = lengths * (0.95 + lengths / 2500)
    return num_sequences * float(lengths.mean()), num_sequences * float(weighted_lengths.mean())


def _estimate_truncated_fraction(stream: EncoderConfig, statistics: LengthStatistics) -> float:
    """Return the fraction of all tokens that belong to truncated sequences."""
    lengths = _estimate_sequence_lengths(stream, statistics)
    return float(lengths[lengths == stream.max_length].sum() / lengths.sum())


def _count_train_samples(spec: FineTuneSpec) -> float:
    num_blocks = spec.block.count if spec.block else 1
    return datasets.get_split_sizes(spec.data)["train"] * spec.recipe.epochs / num_blocks


def _estimate_finetune_cost(
    spec: FineTuneSpec, throughput: ThroughputProfile, cache_entries: set[object]
) -> CostEstimate:
    num_samples = _count_train_samples(spec) + count_scored_questions(spec)
    cost = CostEstimate(START_SECONDS + SECONDS_PER_QUESTION * num_samples, RESULT_BYTES)
    for stream in spec.model.streams:
        cost += _estimate_stream_cost(spec, stream, throughput, cache_entries)
    if spec.model.prototypes:
        cost += _estimate_prototypes_cost(spec, throughput, cache_entries)
    return cost


def _estimate_prototypes_cost(
    spec: FineTuneSpec, throughput: ThroughputProfile, cache_entries: set[object]
) -> CostEstimate:
    """Return the cost of one pass of the pre-trained top layers over every question, and of encoding definitions."""
    stream = spec.model.stream
    statistics = _get_length_statistics(spec.data)
    shape = _read_checkpoint_shape(stream.checkpoint)
    num_layers = layers.count_kept_layers(shape.num_layers, stream.layers)
    num_frozen = layers.count_frozen_layers(num_layers, stream.trained_layers)
    num_questions = sum(datasets.get_split_sizes(spec.data).values())
    # This is the expected number of distinct options, if they are drawn uniformly from as many idioms as ChID has.
    num_definitions = -CHID_IDIOM_COUNT * math.expm1(-num_questions * statistics.num_options / CHID_IDIOM_COUNT)
    definition_tokens = num_definitions * min(DICTIONARY_TOKENS, stream.max_length)
    question_tokens = num_questions * _estimate_tokens(stream, "choice", statistics)[1]
    layer_tokens = (question_tokens + definition_tokens) * (num_layers - num_frozen)
    cache_bytes = 0.0
    if num_frozen and (entry := (spec.data, stream, spec.model.prototypes)) not in cache_entries:
        cache_entries.add(entry)
        layer_tokens += definition_tokens * num_frozen
        cache_bytes = definition_tokens * shape.hidden_size * throughput.itemsize
    head_cost = num_questions * statistics.option_length * shape.estimate_head_cost(stream)
    seconds = (layer_tokens * shape.relative_layer_cost + head_cost) * throughput.scoring_seconds
    return CostEstimate(seconds, cache_bytes)


def _estimate_stream_cost(
    spec: FineTuneSpec, stream: EncoderConfig, throughput: ThroughputProfile, cache_entries: set[object]
) -> CostEstimate:
    """Return the cost of one stream of `spec`, and add the activations that it caches to `cache_entries`."""
    statistics = _get_length_statistics(spec.data)
    num_train_samples = _count_train_samples(spec)
    num_scored = count_scored_questions(spec)
    head = _get_stream_head(spec, stream)
    num_tokens, weighted_tokens = _estimate_tokens(stream, head, statistics)
    # The time for one token of every sample to pass through one trainable layer of BERT-base.
    token_seconds = num_train_samples * throughput.training_seconds + num_scored * throughput.scoring_seconds
    if head == "bilstm":
        return CostEstimate(BILSTM_COST * num_tokens * token_seconds)

    shape = _read_checkpoint_shape(stream.checkpoint)
    num_layers = layers.count_kept_layers(shape.num_layers, stream.layers)
    num_frozen = layers.count_frozen_layers(num_layers, stream.trained_layers)
    num_trainable = num_layers - num_frozen + (stream.mgia.depth if stream.mgia else 0)
    layer_tokens = weighted_tokens * shape.relative_layer_cost * (SMSA_LAYER_COST if stream.smsa else 1)

    is_shared_cloze = statistics.is_cloze and stream.layout == "shared"
    top_layer_cost = SHARED_CLOZE_TOP_LAYER_COST if is_shared_cloze else TOP_LAYER_COST
    if stream.mgia and stream.mgia.interaction:
        # The interaction layer reads the top layer's output for every token.
        top_layer_cost = 1 + INTERACTION_COST
    trainable_depth = max(num_trainable - 1 + top_layer_cost, 0) * (DROPOUT_OVERHEAD if stream.dropout else 1)
    num_parameters = shape.count_parameters(num_trainable, stream)
    num_steps = num_train_samples / spec.recipe.batch_size
    optimizer_seconds = num_steps * num_parameters * throughput.optimizer_seconds * OPTIMIZER_OVERHEAD
    trainable_cost = CostEstimate(layer_tokens * trainable_depth * token_seconds + optimizer_seconds)
    if head == "masked_lm":
        head_cost = _estimate_option_length(stream, statistics) * shape.estimate_head_cost(stream)
        trainable_cost += CostEstimate(head_cost * token_seconds)

    frozen_seconds_per_question = layer_tokens * num_frozen * throughput.scoring_seconds
    split_sizes = datasets.get_split_sizes(spec.data)
    if spec.block:
        split_sizes = {"train": split_sizes["train"]}
    uses_cache = (
        spec.recipe.epochs > 0
        and layers.is_cacheable(stream, shape.model_type, num_layers)
        and layers.fits_in_cache(num_tokens * sum(split_sizes.values()), shape.hidden_size, throughput.itemsize)
    )
    if not uses_cache:
        return trainable_cost + CostEstimate((num_train_samples + num_scored) * frozen_seconds_per_question)
    num_uncached = _add_cache_entries(spec, stream, split_sizes, cache_entries)
    cache_bytes = num_uncached * num_tokens * shape.hidden_size * throughput.itemsize
    return trainable_cost + CostEstimate(num_uncached * frozen_seconds_per_question, cache_bytes)


def _add_cache_entries(
    spec: FineTuneSpec, stream: EncoderConfig, split_sizes: dict[str, int], cache_entries: set[object]
) -> float:
    """Add the activations of `stream` on these splits to `cache_entries`, and return how many questions are new."""
    # These settings do not affect the frozen layers, except for truncation and `candidate_cls`, which are tracked
    # separately.
    frozen_config = stream.replace(mgia=None, dropout=0.0, pooling="mean", truncation="head")
    truncated_fraction = _estimate_truncated_fraction(stream, _get_length_statistics(spec.data))
    num_uncached = 0.0
    for split, size in split_sizes.items():
        entry = (spec.data, split, _get_stream_head(spec, stream), frozen_config, _has_candidate_cls(stream))
        if (entry, stream.truncation) not in cache_entries:
            # A passage that is not truncated has the same activations under every truncation strategy.
            num_uncached += size * truncated_fraction if entry in cache_entries else size
            cache_entries |= {entry, (entry, stream.truncation)}
    return num_uncached


def _estimate_pretrain_cost(spec: PretrainSpec, throughput: ThroughputProfile) -> CostEstimate:
    split_sizes = datasets.get_split_sizes(spec.data)
    recipe = spec.recipe
    shape = _read_checkpoint_shape(spec.stream.checkpoint)
    num_layers = layers.count_kept_layers(shape.num_layers, spec.stream.layers)
    depth = num_layers * SMSA_LAYER_COST if spec.stream.smsa else num_layers - 1 + TOP_LAYER_COST
    encoder_cost = depth * shape.relative_layer_cost
    head_cost = shape.estimate_head_cost(spec.stream)
    masked_tokens = max(MASKED_TOKENS / _get_token_size(spec.stream), 1)

    _, passage_tokens = _estimate_tokens(spec.stream, "masked_lm", _get_length_statistics(spec.data))
    num_dictionary_texts = min(DICTIONARY_TEXTS, DICTIONARY_TEXTS_PER_QUESTION * split_sizes["train"])
    num_passages = 0 if spec.dictionary_only else split_sizes["train"]
    num_samples = (num_passages + num_dictionary_texts) * recipe.epochs
    num_tokens = (num_passages * passage_tokens + num_dictionary_texts * DICTIONARY_TOKENS) * recipe.epochs
    training_seconds = (
        num_tokens * encoder_cost + num_samples * masked_tokens * head_cost
    ) * throughput.training_seconds

    # Dev's scores at the best and the last weights come from its evaluations.
    num_dev_passes = max(recipe.evaluations, 1)
    scoring_seconds = split_sizes["dev"] * num_dev_passes * passage_tokens * encoder_cost * throughput.scoring_seconds

    num_parameters = shape.count_parameters(num_layers, spec.stream)
    num_steps = num_samples / recipe.batch_size
    optimizer_seconds = num_steps * num_parameters * throughput.optimizer_seconds * OPTIMIZER_OVERHEAD
    seconds = 2 * START_SECONDS + training_seconds + scoring_seconds + optimizer_seconds
    return CostEstimate(seconds, num_parameters * np.dtype(np.float32).itemsize)
