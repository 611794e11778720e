"""The CUDA implementations against the CPU's."""

import factories
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from training_helpers import create_trainer

from mrcrepro.experiments import idm
from mrcrepro.kernels import attention
from mrcrepro.kernels.padding import PaddingIndices
from mrcrepro.models.compilation import compile_layers
from mrcrepro.models.encoder import EncoderLayer
from mrcrepro.runner import executor, planning

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


NUM_HEADS = 2


def create_padding_indices(seqlens, device):
    return PaddingIndices(np.arange(sum(seqlens)), np.array(seqlens), NUM_HEADS, torch.device(device))


@pytest.mark.parametrize(
    "overrides", [{}, {"layout": "shared"}, {"mgia": factories.create_mgia_config()}, {"smsa": True}]
)
def test_logits_and_gradients_match_the_cpu(bert, overrides):
    expected = factories.compute_scores_and_gradients(factories.create_model(bert, **overrides))
    actual = factories.compute_scores_and_gradients(factories.create_model(bert, **overrides).to("cuda"))
    assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_compiled_layers_match_eager_logits_and_gradients(bert):
    expected = factories.compute_scores_and_gradients(factories.create_model(bert).to("cuda"))
    model = factories.create_model(bert).to("cuda")
    compile_layers(model)
    assert_close(factories.compute_scores_and_gradients(model), expected, atol=1e-3, rtol=1e-3)


def test_compiled_layer_draws_new_dropout_masks_in_training_only(bert):
    model = factories.create_model(bert, dropout=0.1).to("cuda")
    compile_layers(model)
    layer = next(module for module in model.modules() if isinstance(module, EncoderLayer))
    inputs = torch.randn(2, 64, factories.MODEL_SHAPE["hidden_size"], device="cuda").unbind()
    with torch.no_grad():
        assert not torch.equal(layer.train().feed_forward(*inputs), layer.feed_forward(*inputs))
        assert torch.equal(layer.eval().feed_forward(*inputs), layer.feed_forward(*inputs))


@pytest.mark.parametrize("use_flash", [True, False], ids=["flash", "fallback"])
@pytest.mark.parametrize("query_lengths", [[300, 7, 65], [1, 1, 1], [4, 2, 3]])
def test_bfloat16_attention_matches_the_cpu_in_float32(query_lengths, use_flash, monkeypatch):
    if not use_flash:
        monkeypatch.setattr(attention, "_HAS_FLASH_OPERATOR", False)
    torch.manual_seed(0)
    key_lengths = [300, 7, 65]
    inputs = [torch.randn(sum(seqlens), 128).bfloat16() for seqlens in (query_lengths, key_lengths, key_lengths)]
    grad_output = torch.randn(sum(query_lengths), 128).bfloat16()

    def compute_output_and_gradients(device, dtype):
        query, key, value = (tensor.to(device, dtype).requires_grad_() for tensor in inputs)
        query_tokens = create_padding_indices(query_lengths, device)
        key_tokens = create_padding_indices(key_lengths, device)
        output = attention.compute_attention(query, key, value, query_tokens, key_tokens, None, 0.0)
        output.backward(grad_output.to(device, dtype))
        return [tensor.float().cpu() for tensor in (output.detach(), query.grad, key.grad, value.grad)]

    expected_tensors = compute_output_and_gradients("cpu", torch.float32)
    actual_tensors = compute_output_and_gradients("cuda", torch.bfloat16)
    assert attention._supports_flash_attention(inputs[0].to("cuda"), NUM_HEADS) == use_flash
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert (actual - expected).norm() < 0.01 * expected.norm()


def test_flash_attention_uses_one_dropout_mask_forward_and_backward():
    # With equal scores and one-hot values, the output equals the attention weights after dropout.
    torch.manual_seed(0)
    tokens = create_padding_indices([64] * 50, "cuda")
    value = torch.eye(64).repeat(50, NUM_HEADS).to("cuda", torch.bfloat16).requires_grad_()
    zeros = torch.zeros_like(value)
    weights = attention.compute_attention(zeros, zeros, value, tokens, tokens, None, 0.1)
    weights.sum().backward()
    assert (weights == 0).float().mean().item() == pytest.approx(0.1, abs=0.005)
    assert weights.float().mean().item() * 64 == pytest.approx(1, abs=0.01)
    expected = weights.detach().float().view(50, 64, NUM_HEADS, 64).sum(1).mT
    assert_close(value.grad.float().view(50, 64, NUM_HEADS, 64)[..., 0], expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("layout", ["paper", "shared"])
def test_train_step_does_not_synchronize(tmp_path, layout, monkeypatch):
    # Flash attention requires a head_dim that is a multiple of 8.
    monkeypatch.setitem(factories.MODEL_SHAPE, "hidden_size", 96)
    bert = factories.write_checkpoint(tmp_path / "wide")
    model = factories.create_model(bert, layout=layout, dropout=0.1)
    questions = factories.create_questions()
    trainer = create_trainer(bert, model, questions, 2, device="cuda", dtype=torch.bfloat16, micro_batch_tokens=300)
    trainer.train_step([0, 1, 2], 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        output = trainer.train_step([3, 4, 5], 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert output.loss.isfinite()
    assert output.grad_norm.isfinite()


def test_every_cloze_model_trains(bert, store, monkeypatch):
    monkeypatch.setenv("MRCREPRO_DEVICE", "cuda")
    monkeypatch.delenv("MRCREPRO_PRECISION")
    settings = factories.create_settings(bert, dropout=0.1)
    studies = [idm.models(settings), idm.build_prototypes_study(settings)]
    failures = executor.execute_plan(planning.build_plan(studies, store), store)
    assert not failures
