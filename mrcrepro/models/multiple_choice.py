"""Multiple-choice models: the interface that training uses, and the classifier of both papers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mrcrepro.config.specs import ModelConfig
from mrcrepro.data.question import Question
from mrcrepro.kernels.elementwise import dropout
from mrcrepro.kernels.padding import to_device
from mrcrepro.methods.layouts import IGNORE_INDEX, TokenSequence
from mrcrepro.models.encoder import create_linear
from mrcrepro.models.idiom_tokens import load_idiom_tokens
from mrcrepro.models.loading import ModelSource, load_pretrained_model
from mrcrepro.models.preprocessing import QuestionPreprocessor
from mrcrepro.models.stream import EncoderStream
from mrcrepro.models.tokenization import Tokenizer


@dataclass(frozen=True, slots=True)
class TokenizedQuestion:
    """A question's input sequences for each stream, and the token ids of each option."""

    streams: list[list[TokenSequence]]
    options: list[list[int]]

    @property
    def num_tokens(self) -> int:
        return sum(len(sequence) for sequences in self.streams for sequence in sequences)


class MultipleChoiceModel(nn.Module):
    """The base class of all models, which map questions to one logit for each option.

    Args:
        spec: The architecture.
        sources: The checkpoint of each stream of `spec`.
        definitions: The definition of each idiom, for streams that read definitions. A stream with `idiom_tokens`
            adds tokens for its keys, unless the stream's checkpoint has them.
    """

    def __init__(self, spec: ModelConfig, sources: list[ModelSource], definitions: Mapping[str, str]) -> None:
        super().__init__()
        self.spec = spec
        self.streams: Any = nn.ModuleList()
        self.preprocessors: list[QuestionPreprocessor] = []
        for stream_spec, source in zip(spec.streams, sources, strict=True):
            tokenizer = Tokenizer(source.directory, stream_spec.lower_case, stream_spec.map_punctuation)
            self.preprocessors.append(QuestionPreprocessor(stream_spec, tokenizer, definitions))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def add_stream(self, source: ModelSource, *, masked_lm: bool = False) -> EncoderStream:
        """Load the next stream of `spec` from `source`, with the masked-LM head if `masked_lm` or else a pooler."""
        spec = self.spec.streams[len(self.streams)]
        preprocessor = self.preprocessors[len(self.streams)]
        hf_model = load_pretrained_model(source, spec.layers, spec.dropout, masked_lm=masked_lm)
        if spec.idiom_tokens:
            tokenizer = preprocessor.tokenizer
            token_ids = load_idiom_tokens(hf_model, tokenizer, source.directory, spec, preprocessor.definitions)
            tokenizer.set_idiom_token_ids(token_ids)
        stream = EncoderStream(spec, hf_model)
        pools_cls_token = not masked_lm and spec.layout == "paper" and spec.pooling == "cls"
        stream.pooler = _create_tanh_pooler(hf_model) if pools_cls_token else nn.Identity()
        self.streams.append(stream)
        return stream

    def pool_stream(self, batch: list[TokenizedQuestion], stream_index: int) -> Tensor:
        """Return (total_options, hidden_size): one stream's vector for each option."""
        sequences = [sequence for question in batch for sequence in question.streams[stream_index]]
        return self.pool_options(batch, stream_index, self.streams[stream_index](sequences))

    def pool_options(self, batch: list[TokenizedQuestion], stream_index: int, hidden_states: Tensor) -> Tensor:
        """Pool a stream's (num_output_tokens, hidden_size) `hidden_states` into (total_options, hidden_size)."""
        pooling_matrix = to_device(_build_pooling_matrix(batch, stream_index), self.device)
        return self.streams[stream_index].pooler(pooling_matrix @ hidden_states)

    def get_second_stream_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that the second optimizer updates. With one stream there are none."""
        return list(self.streams[1:].parameters())

    def apply_dropout(self, values: Tensor) -> Tensor:
        """Apply the first stream's dropout probability in training mode."""
        return dropout(values, self.spec.stream.dropout if self.training else 0.0)

    def build_inputs(self, preprocessor: QuestionPreprocessor, question: Question) -> list[TokenSequence]:
        """Return the input sequences of `question` for the stream of `preprocessor`."""
        return preprocessor.build_choice_inputs(question)

    def tokenize(self, question: Question) -> TokenizedQuestion:
        """Convert `question` to an item of the batch that `forward` takes."""
        streams = [self.build_inputs(preprocessor, question) for preprocessor in self.preprocessors]
        return TokenizedQuestion(streams, self.preprocessors[0].tokenize_options(question))

    def compute_logits(self, batch: list[TokenizedQuestion]) -> Tensor:
        """Return (total_options,): the logits of every question's options, concatenated."""
        raise NotImplementedError

    def forward(self, batch: list[TokenizedQuestion]) -> Tensor:
        """Return logits of shape (num_questions, max_options), padded with -inf."""
        option_counts = np.array([len(question.options) for question in batch])
        is_option = np.arange(option_counts.max()) < option_counts[:, None]
        logit_indices = (is_option.cumsum() - 1).reshape(is_option.shape)
        logits = self.compute_logits(batch)[to_device(logit_indices, self.device)]
        return logits.masked_fill(to_device(~is_option, self.device), -torch.inf)


class EncoderForMultipleChoice(MultipleChoiceModel):
    """Pool each stream's output for each option, concatenate the streams, and apply a linear classifier.

    This is SACCL's Eqs. 3 and 4 with one stream, and BERT-IDM's Eqs. 10 and 11 with two.
    """

    def __init__(self, spec: ModelConfig, sources: list[ModelSource], definitions: Mapping[str, str]) -> None:
        super().__init__(spec, sources, definitions)
        for source in sources:
            self.add_stream(source)
        self.classifier = create_linear(sum(stream.hidden_size for stream in self.streams), 1)

    def compute_logits(self, batch: list[TokenizedQuestion]) -> Tensor:
        """Return (total_options,): the logits of every question's options, concatenated."""
        pooled_outputs = [self.pool_stream(batch, stream_index) for stream_index in range(len(self.streams))]
        features = self.apply_dropout(torch.cat(pooled_outputs, dim=1))
        return self.classifier(features)[:, 0]


def _build_pooling_matrix(batch: list[TokenizedQuestion], stream_index: int) -> NDArray[np.float32]:
    """Return the (total_options, num_output_tokens) matrix that averages the output tokens of each option."""
    option_indices = []
    total_options = 0
    for question in batch:
        for sequence in question.streams[stream_index]:
            option_indices.append(total_options + sequence.pooling_ids[sequence.pooling_ids != IGNORE_INDEX])
        total_options += len(question.options)
    membership = (np.arange(total_options)[:, None] == np.concatenate(option_indices)).astype(np.float32)
    return membership / membership.sum(1, keepdims=True)


def _create_tanh_pooler(hf_model: Any) -> nn.Module:
    """Create BERT's pooler, with the pretrained weights of `hf_model` if its architecture has them."""
    hf_pooler = getattr(hf_model, "pooler", None)
    if hf_pooler is None:
        dense = create_linear(hf_model.config.hidden_size, hf_model.config.hidden_size)
    else:
        dense = getattr(hf_pooler, "dense", hf_pooler)  # ALBERT's pooler is the linear layer itself.
    return nn.Sequential(dense, nn.Tanh())
