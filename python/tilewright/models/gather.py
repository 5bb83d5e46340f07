"""The arguments of the step in `program`, from our modules as they are now. No tensor is copied."""

from typing import Any

from torch import nn

from tilewright.models.delta import ForgetGate, projections
from tilewright.models.feed_forward import MLP, Experts, MoE, Router
from tilewright.models.modules import GatedRMSNorm, Linear, RMSNorm, SiLU
from tilewright.models.packed import operand
from tilewright.models.program.weights import Delta, Indexer, Latent, Layer, Matrix, Mlp, Moe, Norm
from tilewright.torch.aten.tensors import need


def layer_of(block: Any) -> Layer:
    """Its modules must have no hooks or adapters. Raises Unsupported if the operators cannot stand for it."""
    attention, mlp = block.self_attn, block.mlp
    return Layer(
        norm_of(block.input_layernorm),
        _delta(attention) if attention.recurrent else _latent(attention),
        norm_of(block.post_attention_layernorm),
        _moe(mlp) if type(mlp) is MoE else _mlp(mlp),
    )


def matrix_of(module: Any, kind: type = Linear) -> Matrix:
    _expect(module, kind)
    return Matrix(operand(module.weight), module.bias)


def norm_of(module: Any, kind: type = RMSNorm) -> Norm:
    _expect(module, kind)
    return Norm(module.weight, module.eps)


def _expect(module: object, kind: type) -> None:
    need(type(module) is kind, f"it has a {type(module).__name__} in place of a {kind.__name__}")


def _limit(module: Any, kind: type) -> Any:
    """Of a gated layer's activation."""
    _expect(module, kind)
    _expect(module.act_fn, SiLU)
    return module.limit or 0


def _unbiased(module: Any) -> Matrix:
    matrix = matrix_of(module)
    need(matrix.bias is None, "a projection within its attention has a bias")
    return matrix


def _latent(attention: Any) -> Latent:
    parts, kv_a_norm = attention._modules, norm_of(attention.kv_a_layernorm)
    is_low_rank = parts.get("q_proj") is None
    need(
        not is_low_rank or norm_of(attention.q_a_layernorm).eps == kv_a_norm.eps,
        "its latent norms differ in eps",
    )
    return Latent(
        _unbiased(attention.q_a_proj) if is_low_rank else None,
        attention.q_a_layernorm.weight if is_low_rank else None,
        _unbiased(attention.q_b_proj if is_low_rank else attention.q_proj),
        _unbiased(attention.kv_a_proj_with_mqa),
        kv_a_norm,
        _unbiased(attention.kv_b_proj),
        matrix_of(attention.g_proj) if "g_proj" in parts else None,
        matrix_of(attention.o_proj),
        attention.num_heads,
        attention.scaling,
        attention.rotary.frequencies,
        attention.rotary.gain,
        attention.sparse,
        attention.own_indexer and _indexer(attention.indexer),
    )


def _indexer(indexer: Any) -> Indexer:
    norm, weights = norm_of(indexer.k_norm, nn.LayerNorm), _unbiased(indexer.weights_proj)
    need(indexer.k_norm.bias is not None, "its indexer's norm has no bias")
    q, k = _unbiased(indexer.wq_b), _unbiased(indexer.wk)
    return Indexer(q, k, norm, indexer.k_norm.bias, weights.weight, indexer.index_topk, indexer.layout)


def _delta(attention: Any) -> Delta:
    forget = attention.forget_gate
    _expect(forget, ForgetGate)
    return Delta(
        [matrix_of(part) for part in (attention.q_proj, attention.k_proj, attention.v_proj)],
        attention.conv1d.weight,
        list(map(matrix_of, projections(forget, "f"))),
        forget.A_log,
        forget.dt_bias,
        forget.bound,
        matrix_of(attention.b_proj),
        list(map(matrix_of, projections(attention, "g"))),
        norm_of(attention.o_norm, GatedRMSNorm),
        matrix_of(attention.o_proj),
    )


def _mlp(mlp: Any) -> Mlp:
    limit = _limit(mlp, MLP)
    return Mlp(matrix_of(mlp.gate_proj), matrix_of(mlp.up_proj), matrix_of(mlp.down_proj), limit)


def _moe(moe: Any) -> Moe:
    router, experts, limit = moe.gate, moe.experts, _limit(moe.experts, Experts)
    _expect(router, Router)
    stacks, shared = (operand(experts.gate_up_proj), operand(experts.down_proj)), _mlp(moe.shared_experts)
    return Moe(operand(router.weight), router.e_score_correction_bias, router.options, stacks, limit, shared)
