"""A cloze model that adds the pre-trained encoder's knowledge of each idiom to the score of fine-tuned top layers."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mrcrepro.config.specs import ModelConfig
from mrcrepro.data.question import Question
from mrcrepro.errors import InputError
from mrcrepro.kernels.padding import to_device
from mrcrepro.methods.layouts import IGNORE_INDEX, TokenSequence
from mrcrepro.methods.masking import IDIOM_LENGTH
from mrcrepro.methods.prototypes import Prototypes, Vector
from mrcrepro.models import families
from mrcrepro.models.baselines import get_masked_lm_head, sum_option_log_probabilities
from mrcrepro.models.encoder import EncoderLayer, create_linear, run_layers
from mrcrepro.models.loading import ModelSource
from mrcrepro.models.multiple_choice import MultipleChoiceModel, TokenizedQuestion
from mrcrepro.models.packing import PackedBatch

# The initial weight of each feature, from a softmax regression on the small ChID split. The candidate cosine's was
# lowered on dev, because the fine-tuned layers read the same states.
FEATURE_WEIGHTS = {"log-probability": 0.1, "candidate cosine": 4.0, "context cosine": 3.0, "definition cosine": 6.0}
# Adam moves a parameter by about the learning rate in a step, so this factor multiplies the head's learning rate.
HEAD_SCALE = 20


@dataclass(frozen=True, slots=True)
class TokenizedBlank(TokenizedQuestion):
    """A tokenized question, and the question itself, by which the model looks up its prototypes."""

    question: Question


class PretrainedStates(NamedTuple):
    """The pre-trained encoder's mean states over a blank's mask tokens and over each option's tokens."""

    context: Vector  # (hidden_size,)
    candidates: Vector  # (num_options, hidden_size)
    log_probabilities: Vector  # (num_options,), from the masked-LM head


class BlankEncoding(NamedTuple):
    """The part of a blank's features that depends neither on labels nor on trained weights."""

    context: Vector  # (hidden_size,), centered and of unit norm
    features: Vector  # (num_options, 2): the log-probability and the candidate cosine


class PrototypesForCloze(MultipleChoiceModel):
    """Add a weighted sum of the features in FEATURE_WEIGHTS to the logit of a linear classifier.

    The features come from a frozen copy of the trainable layers, so training does not change them.
    `training.prototypes.fit_prototypes` fills `prototypes`, `encodings` and `fitted_questions` before the first step.
    """

    def __init__(self, spec: ModelConfig, sources: list[ModelSource], definitions: Mapping[str, str]) -> None:
        super().__init__(spec, sources, definitions)
        config = spec.stream
        has_other_parts = spec.second or config.mgia or config.smsa or config.idiom_tokens or config.definitions
        if config.layout != "shared" or config.trained_layers is None or has_other_parts:
            raise InputError(
                f"Prototypes require layout=shared and a number of trained_layers, but got layout={config.layout} and "
                f"trained_layers={config.trained_layers}. They cannot be combined with masks or parts of BERT-IDM."
            )
        stream: Any = self.add_stream(sources[0], masked_lm=True)
        self.lm_head = get_masked_lm_head(stream.hf_model).requires_grad_(False)
        hf_layers = families.get_layers(stream.hf_model.base_model)[len(stream.encoder.frozen_layers) :]
        self.pretrained_layers: Any = nn.ModuleList(
            EncoderLayer(copy.deepcopy(hf_layer), 0.0, stream.config.model_type) for hf_layer in hf_layers
        ).requires_grad_(False)
        self.classifier = create_linear(stream.hidden_size, 1)
        # The untrained model then ranks options by their features alone.
        nn.init.zeros_(self.classifier.weight)
        self.feature_scales = nn.Parameter(torch.full((len(FEATURE_WEIGHTS),), 1 / HEAD_SCALE))
        self.prototypes = Prototypes()
        self.encodings: dict[Question, BlankEncoding] = {}
        self.fitted_questions: set[Question] = set()

    def tokenize(self, question: Question) -> TokenizedBlank:
        """Convert `question` to an item of the batch that `forward` takes."""
        tokenized = super().tokenize(question)
        return TokenizedBlank(tokenized.streams, tokenized.options, question)

    def compute_logits(self, batch: list[TokenizedBlank]) -> Tensor:  # type: ignore[override]
        """Return (total_options,): the logits of every question's options, concatenated."""
        sequences = [item.streams[0][0] for item in batch]
        stream = self.streams[0]
        frozen_states = stream.get_frozen_states(sequences)
        questions = [item.question for item in batch]
        if all(question in self.encodings for question in questions):
            encodings = [self.encodings[question] for question in questions]
        else:
            encodings = list(map(self.encode_blank, self.compute_pretrained_states(batch, frozen_states)))
        definition_inputs = self.build_missing_definition_inputs(questions)
        if definition_inputs:
            self.prototypes.definitions |= self.encode_definitions(definition_inputs)
        features = np.concatenate(list(map(self._compute_features, questions, encodings, strict=True)))

        hidden_states = self._run_top_layers(stream.encoder.trainable_layers, sequences, frozen_states)
        logits = self.classifier(self.apply_dropout(self.pool_options(list(batch), 0, hidden_states)))[:, 0]
        return HEAD_SCALE * (logits + to_device(features, self.device) @ self.feature_scales)

    @torch.no_grad()
    def compute_pretrained_states(self, batch: list[TokenizedBlank], frozen_states: Tensor) -> list[PretrainedStates]:
        """Apply the pre-trained top layers to the (num_tokens, hidden_size) `frozen_states` of `batch`."""
        sequences = [_select_blank_tokens(item) for item in batch]
        hidden_states = self._run_top_layers(self.pretrained_layers, sequences, frozen_states)
        is_mask = np.concatenate([item.branch_ids[item.pooling_ids != IGNORE_INDEX] == 0 for item in sequences])
        mask_states = hidden_states[to_device(np.flatnonzero(is_mask), self.device)]
        option_states = hidden_states[to_device(np.flatnonzero(~is_mask), self.device)]
        log_probabilities = sum_option_log_probabilities(self.lm_head(mask_states), list(batch))
        option_counts = [len(item.options) for item in batch]
        outputs = zip(
            mask_states.cpu().split([max(map(len, item.options)) for item in batch]),
            self.pool_options(list(batch), 0, option_states).cpu().split(option_counts),
            log_probabilities.cpu().split(option_counts),
            strict=True,
        )
        return [
            PretrainedStates(masks.mean(0).numpy(), candidates.numpy(), scores.numpy())
            for masks, candidates, scores in outputs
        ]

    def encode_blank(self, states: PretrainedStates) -> BlankEncoding:
        """Center `states`, and compare each candidate with the context."""
        context = self.prototypes.center(states.context, "context")
        cosines = self.prototypes.center(states.candidates, "candidate") @ context
        return BlankEncoding(context, np.stack([states.log_probabilities, cosines], axis=1))

    def build_missing_definition_inputs(self, questions: Iterable[Question]) -> dict[str, TokenSequence]:
        """Return `[CLS] masks，definition [SEP]` for each option that has a definition, but no vector of it yet."""
        preprocessor = self.preprocessors[0]
        inputs = {}
        for option in dict.fromkeys(option for question in questions for option in question.options):
            if option not in self.prototypes.definitions and (definition := preprocessor.definitions.get(option)):
                token_ids = preprocessor.tokenizer.encode(f"，{definition}")
                sequence = preprocessor.sequence_builder.build_masked_input([], token_ids, IDIOM_LENGTH)
                pooling_ids = np.pad(np.zeros(len(sequence) - 2, np.int64), 1, constant_values=IGNORE_INDEX)
                inputs[option] = replace(sequence, pooling_ids=pooling_ids)
        return inputs

    @torch.no_grad()
    def encode_definitions(self, inputs: Mapping[str, TokenSequence]) -> dict[str, Vector]:
        """Return the pre-trained encoder's mean state over each of `inputs`, without [CLS] and [SEP]."""
        sequences = list(inputs.values())
        frozen_states = self.streams[0].get_frozen_states(sequences)
        hidden_states = self._run_top_layers(self.pretrained_layers, sequences, frozen_states).cpu()
        vectors = [states.mean(0).numpy() for states in hidden_states.split([len(item) - 2 for item in sequences])]
        return dict(zip(inputs, vectors, strict=True))

    def _run_top_layers(self, layers: Iterable[Any], sequences: list[TokenSequence], frozen_states: Tensor) -> Tensor:
        """Return the float32 (num_output_tokens, hidden_size) states after `layers`."""
        batch = self.streams[0].pack(sequences)
        create_mask = PackedBatch.create_attention_mask
        return run_layers(list(layers), frozen_states, batch, create_mask, batch.output_tokens).float()

    def _compute_features(self, question: Question, encoding: BlankEncoding) -> Vector:
        """Return the (num_options, num_features) features, multiplied by FEATURE_WEIGHTS."""
        excluded_answer = question.answer if self.training and question in self.fitted_questions else None
        similarities = self.prototypes.compute_similarities(encoding.context, question.options, excluded_answer)
        return np.hstack([encoding.features, similarities]) * np.array(list(FEATURE_WEIGHTS.values()), np.float32)


def _select_blank_tokens(item: TokenizedQuestion) -> TokenSequence:
    """Return the sequence of `item` with the blank's mask tokens among its output tokens."""
    sequence = item.streams[0][0]
    # The options are at the positions of the mask tokens.
    is_blank = (sequence.branch_ids == 0) & np.isin(
        sequence.position_ids, sequence.position_ids[sequence.branch_ids > 0]
    )
    return replace(sequence, pooling_ids=np.where(is_blank, 0, sequence.pooling_ids))
