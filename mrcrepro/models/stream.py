"""One stream of a model: an encoder with ordinary attention or SMSA, and optionally MGIA and semantic interaction."""

from collections.abc import Iterable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from mrcrepro.config.layers import is_cacheable
from mrcrepro.config.specs import EncoderConfig
from mrcrepro.errors import InputError
from mrcrepro.kernels.padding import PaddingIndices
from mrcrepro.methods.layouts import TokenSequence
from mrcrepro.models.encoder import AttentionMaskFn, PackedEncoder, run_layers
from mrcrepro.models.interaction import SemanticInteraction
from mrcrepro.models.mgia import MgiaModule
from mrcrepro.models.packing import PackedBatch
from mrcrepro.models.smsa import smsa_forward
from mrcrepro.models.xlnet import XLNetEncoder


class ActivationSource(Protocol):
    """A cache of the frozen layers' output."""

    def populate(self, sequences: Iterable[TokenSequence], micro_batch_tokens: int) -> None:
        """Compute and store the entries of `sequences` that are missing."""

    def get(self, sequences: list[TokenSequence]) -> Tensor:
        """Return the frozen layers' output for `sequences`, of shape (num_tokens, hidden_size)."""


class EncoderStream(nn.Module):
    """Encode token sequences as `spec` describes, with the parameters of `hf_model`, a transformers model."""

    hf_model: Any

    def __init__(self, spec: EncoderConfig, hf_model: Any) -> None:
        super().__init__()
        # Serialization reads tensor names from `hf_model`. As a submodule, it would register every parameter twice.
        object.__setattr__(self, "hf_model", hf_model)
        self.spec = spec
        self.config = hf_model.config
        self.hidden_size = self.config.hidden_size
        self.num_heads = self.config.num_attention_heads
        self.cache: ActivationSource | None = None
        self.encoder = _build_encoder(spec, hf_model.base_model)
        self.mgia: MgiaModule | None = None
        if spec.mgia:
            self.mgia = MgiaModule(spec.mgia, self.hidden_size, self.num_heads, spec.max_length, spec.dropout)
        self.interaction: SemanticInteraction | None = None
        if spec.mgia and spec.mgia.interaction:
            if spec.pooling != "mean":
                raise InputError(f"interaction=true requires pooling=mean, but got pooling={spec.pooling}.")
            self.interaction = SemanticInteraction(self.hidden_size, spec.dropout)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def is_cacheable(self) -> bool:
        """Whether `cache` can replace the frozen layers."""
        return is_cacheable(self.spec, self.config.model_type, self.config.num_hidden_layers)

    def pack(self, sequences: list[TokenSequence]) -> PackedBatch:
        """Concatenate `sequences` on this stream's device."""
        return PackedBatch.from_sequences(sequences, self.num_heads, self.device)

    def forward_frozen_layers(self, sequences: list[TokenSequence]) -> Tensor:
        """Compute the tensor that `cache` stores, of shape (num_tokens, hidden_size)."""
        assert isinstance(self.encoder, PackedEncoder)
        return self.encoder.forward_frozen_layers(self.pack(sequences))

    def get_frozen_states(self, sequences: list[TokenSequence], batch: PackedBatch | None = None) -> Tensor:
        """Return the frozen layers' output, from `cache` if there is one. `batch` is `sequences`, if already packed."""
        if self.cache is not None:
            return self.cache.get(sequences).to(self.device, non_blocking=True)
        assert isinstance(self.encoder, PackedEncoder)
        return self.encoder.forward_frozen_layers(batch or self.pack(sequences))

    def forward(self, sequences: list[TokenSequence]) -> Tensor:
        """Return the float32 hidden states of the pooled tokens, of shape (num_output_tokens, hidden_size)."""
        batch = self.pack(sequences)
        if self.mgia is None or self.interaction is None:
            return self._run_layers(sequences, batch, batch.output_tokens)
        hidden_states = self._run_layers(sequences, batch, batch.all_tokens)
        return self.interaction(hidden_states, batch, self.mgia.create_attention_mask(batch, batch.output_tokens))

    def _run_layers(self, sequences: list[TokenSequence], batch: PackedBatch, output_tokens: PaddingIndices) -> Tensor:
        """Apply the encoder and MGIA's added layers, and return the float32 hidden states of `output_tokens`."""
        if self.mgia is None or not self.mgia.layers:
            return self._run_encoder(sequences, batch, output_tokens).float()
        hidden_states = self._run_encoder(sequences, batch, batch.all_tokens)
        layers = list(self.mgia.layers)
        return run_layers(layers, hidden_states, batch, self.mgia.create_attention_mask, output_tokens).float()

    def _run_encoder(self, sequences: list[TokenSequence], batch: PackedBatch, output_tokens: PaddingIndices) -> Tensor:
        if isinstance(self.encoder, XLNetEncoder):
            return output_tokens.select_tokens(self.encoder(batch))
        if self.spec.smsa:
            return smsa_forward(self.encoder, batch, output_tokens)
        hidden_states = self.get_frozen_states(sequences, batch)
        create_mask: AttentionMaskFn = PackedBatch.create_attention_mask
        if self.mgia is not None and not self.mgia.layers:
            create_mask = self.mgia.create_attention_mask
        return run_layers(list(self.encoder.trainable_layers), hidden_states, batch, create_mask, output_tokens)


def _build_encoder(spec: EncoderConfig, hf_model: Any) -> PackedEncoder | XLNetEncoder:
    """Wrap `hf_model`, or raise InputError if it cannot run as `spec` describes."""
    has_internal_mgia = spec.mgia is not None and spec.mgia.depth == 0
    if hf_model.config.model_type == "xlnet":
        conflicts = {"layout=shared": spec.layout == "shared", "smsa": spec.smsa, "mgia_depth=0": has_internal_mgia}
        if settings := [setting for setting, is_set in conflicts.items() if is_set]:
            raise InputError(f"XLNet accepts no custom attention mask, so it cannot run with {' or '.join(settings)}.")
        return XLNetEncoder(hf_model, spec.trained_layers)
    encoder = PackedEncoder(hf_model, spec.dropout, spec.trained_layers)
    if spec.max_length > encoder.max_length:
        raise InputError(f"max_length={spec.max_length} exceeds the checkpoint's {encoder.max_length} positions.")
    if has_internal_mgia and (spec.smsa or not encoder.trainable_layers):
        conflict = "smsa" if spec.smsa else "trained_layers=0"
        raise InputError(
            f"mgia_depth=0 masks the self-attention of the trainable layers, so it cannot run with {conflict}."
        )
    return encoder
