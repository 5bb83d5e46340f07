"""The kernel's arguments, from our modules as they are now. No tensor is copied."""

from typing import Any

from tilewright.models.delta import projections
from tilewright.models.program.weights import Delta, Indexer, Latent, Layer, Matrix, Mlp, Moe, Norm
from tilewright.torch.aten.tensors import need


def layer_of(block: Any) -> Layer:
    """Its modules must have no hooks or adapters. Raises Unsupported if the operators cannot stand for it."""
    attention, mlp = block.self_attn, block.mlp
    return Layer(
        norm_of(block.input_layernorm),
        _delta(attention) if attention.recurrent else _latent(attention),
        norm_of(block.post_attention_layernorm),
        _moe(mlp) if "experts" in mlp._modules else _mlp(mlp),
    )


def matrix_of(module: Any) -> Matrix:
    return Matrix(module.weight, module.bias, _scale(module, "weight"))


def norm_of(module: Any) -> Norm:
    return Norm(module.weight, module.eps)


def _scale(module: Any, name: str) -> Any:
    return module._parameters.get(f"{name}_scale_inv")


def _limit(module: Any) -> Any:
    return module.limit or 0


def _unbiased(module: Any) -> Matrix:
    need(module.bias is None, "a projection within its attention has a bias")
    return matrix_of(module)


def _latent(attention: Any) -> Latent:
    parts, kv_a_norm = attention._modules, norm_of(attention.kv_a_layernorm)
    is_low_rank = parts.get("q_proj") is None
    need(not is_low_rank or attention.q_a_layernorm.eps == kv_a_norm.eps, "its latent norms differ in eps")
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
    norm, weights = indexer.k_norm, _unbiased(indexer.weights_proj)
    need(norm.bias is not None, "its indexer's norm has no bias")
    need(weights.scale is None, "its indexer's weights_proj is quantised")
    q, k = _unbiased(indexer.wq_b), _unbiased(indexer.wk)
    return Indexer(q, k, norm_of(norm), norm.bias, weights.weight, indexer.index_topk, indexer.layout)


def _delta(attention: Any) -> Delta:
    forget = attention.forget_gate
    return Delta(
        [matrix_of(part) for part in (attention.q_proj, attention.k_proj, attention.v_proj)],
        attention.conv1d.weight,
        list(map(matrix_of, projections(forget, "f"))),
        forget.A_log,
        forget.dt_bias,
        forget.bound,
        matrix_of(attention.b_proj),
        list(map(matrix_of, projections(attention, "g"))),
        norm_of(attention.o_norm),
        matrix_of(attention.o_proj),
    )


def _mlp(mlp: Any) -> Mlp:
    return Mlp(matrix_of(mlp.gate_proj), matrix_of(mlp.up_proj), matrix_of(mlp.down_proj), _limit(mlp))


def _moe(moe: Any) -> Moe:
    router, experts = moe.gate, moe.experts
    bias, names = router.e_score_correction_bias, ("gate_up_proj", "down_proj")
    stacks: Any = *(getattr(experts, name) for name in names), *(_scale(experts, name) for name in names)
    return Moe(router.weight, bias, router.options, stacks, _limit(experts), _mlp(moe.shared_experts))
