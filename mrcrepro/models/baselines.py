"""Cloze models that encode the passage once with its blank masked and then score the candidates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

from mrcrepro.config.specs import ModelConfig
from mrcrepro.data.question import Question
from mrcrepro.kernels.padding import to_device
from mrcrepro.methods.layouts import IGNORE_INDEX, TokenSequence
from mrcrepro.models.encoder import create_linear
from mrcrepro.models.loading import ModelSource
from mrcrepro.models.multiple_choice import MultipleChoiceModel, TokenizedQuestion
from mrcrepro.models.preprocessing import QuestionPreprocessor


def get_masked_lm_head(hf_model: Any) -> nn.Module:
    """Return the module of a BERT or ALBERT pre-training model that maps hidden states to vocabulary logits."""
    return hf_model.predictions if hf_model.config.model_type == "albert" else hf_model.cls.predictions


def sum_option_log_probabilities(token_logits: Tensor, batch: list[TokenizedQuestion]) -> Tensor:
    """Return each option's log-probability, (total_options,), from the (num_masks, vocab_size) logits of the blanks."""
    device = token_logits.device
    log_probabilities = token_logits.log_softmax(1)
    options = [option for question in batch for option in question.options]
    shape = (len(options), max(map(len, options)))
    mask_indices = np.zeros(shape, np.int64)
    token_ids = np.zeros(shape, np.int64)
    weights = np.zeros(shape, np.float32)
    option_index = 0
    mask_offset = 0
    for question in batch:
        blank_length = max(map(len, question.options))
        for option in question.options:
            mask_indices[option_index, : len(option)] = mask_offset + np.arange(len(option))
            token_ids[option_index, : len(option)] = option
            # Normalize by length, so that a shorter candidate has no advantage.
            weights[option_index, : len(option)] = blank_length / len(option)
            option_index += 1
        mask_offset += blank_length
    token_scores = log_probabilities[to_device(mask_indices, device), to_device(token_ids, device)]
    return (token_scores * to_device(weights, device)).sum(1)


class ClozeModel(MultipleChoiceModel):
    """The base class of models whose first stream reads one sequence, with mask tokens in the blank."""

    def build_inputs(self, preprocessor: QuestionPreprocessor, question: Question) -> list[TokenSequence]:
        if preprocessor is self.preprocessors[0]:
            return preprocessor.build_masked_inputs(question)
        return preprocessor.build_choice_inputs(question)


class MaskedLMForCloze(ClozeModel):
    """Score a candidate by the log-probability of its tokens at the masks. Pre-training also uses this model.

    A second stream adds the logit of a linear classifier, as it does in Eqs. 10 and 11.
    """

    def __init__(self, spec: ModelConfig, sources: list[ModelSource], definitions: Mapping[str, str]) -> None:
        super().__init__(spec, sources, definitions)
        self.lm_head = get_masked_lm_head(self.add_stream(sources[0], masked_lm=True).hf_model)
        if spec.second:
            self.classifier = create_linear(self.add_stream(sources[1]).hidden_size, 1)

    def predict_tokens(self, sequences: list[TokenSequence]) -> Tensor:
        """Return logits of shape (num_output_tokens, vocab_size)."""
        return self.lm_head(self.streams[0](sequences))

    def compute_logits(self, batch: list[TokenizedQuestion]) -> Tensor:
        passages = [question.streams[0][0] for question in batch]
        logits = sum_option_log_probabilities(self.predict_tokens(passages), batch)
        if self.spec.second:
            logits = logits + self.classifier(self.apply_dropout(self.pool_stream(batch, 1)))[:, 0]
        return logits


class BiLSTMForCloze(ClozeModel):
    """Score a candidate by the dot product of a BiLSTM's mean states over the blank and over the candidate.

    Only the tokenizer comes from the checkpoint.
    """

    HIDDEN_SIZE = 200

    def __init__(self, spec: ModelConfig, sources: list[ModelSource], definitions: Mapping[str, str]) -> None:
        super().__init__(spec, sources, definitions)
        vocab_size = len(self.preprocessors[0].tokenizer.hf_tokenizer)
        self.embedding = nn.Embedding(vocab_size, self.HIDDEN_SIZE)
        self.lstm = nn.LSTM(self.HIDDEN_SIZE, self.HIDDEN_SIZE // 2, batch_first=True, bidirectional=True)

    def compute_logits(self, batch: list[TokenizedQuestion]) -> Tensor:
        passages = [question.streams[0][0] for question in batch]
        blank_masks = [passage.pooling_ids != IGNORE_INDEX for passage in passages]
        blank_states = self._compute_mean_states([passage.input_ids for passage in passages], blank_masks)
        options = [np.array(option) for question in batch for option in question.options]
        option_states = self._compute_mean_states(options, [np.ones(len(option), np.bool_) for option in options])
        question_indices = np.arange(len(batch)).repeat([len(question.options) for question in batch])
        return (blank_states[to_device(question_indices, self.device)] * option_states).sum(1)

    def _compute_mean_states(self, input_ids: list[NDArray[np.int64]], masks: list[NDArray[np.bool_]]) -> Tensor:
        """Return (num_sequences, HIDDEN_SIZE): each sequence's mean state over the True positions of its mask."""
        packed: Any = pack_sequence([torch.from_numpy(ids) for ids in input_ids], enforce_sorted=False)
        packed = packed.to(self.device)
        embeddings = self.apply_dropout(self.embedding(packed.data))
        packed_states, _ = self.lstm(packed._replace(data=embeddings))
        hidden_states, _ = pad_packed_sequence(packed_states, batch_first=True)
        weights = np.zeros(hidden_states.shape[:2], np.float32)
        for index, mask in enumerate(masks):
            weights[index, : len(mask)] = mask / mask.sum()
        return (hidden_states * to_device(weights, self.device)[:, :, None]).sum(1)
