"""Short convolutions, delta rules and Mamba. Each function here is in the files of many models."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus
from transformers.activations import ACT2FN

from tilewright.integrations.transformers.replacing import replaces
from tilewright.integrations.transformers.traced.cache import HeldState
from tilewright.integrations.transformers.traced.kept import Convolved
from tilewright.integrations.transformers.traced.mixers.common import path
from tilewright.integrations.transformers.traced.mixing import Mixing
from tilewright.ops import pooled
from tilewright.torch.aten.tensors import Unsupported, need


@replaces(path("qwen3_5", "causal_conv1d_forward"))
def _convolution(
    step: Mixing,
    conv1d: nn.Conv1d,
    hidden_states: Tensor,
    cache: object,
    layer_idx: int,
    activation: str | None = None,
    state_idx: int = 0,
    dilation: int = 1,
    **_: Any,
) -> Tensor:
    need(cache is not None and dilation == 1, "its convolution is dilated, or has no cache")
    x, is_silu = hidden_states[..., 0], activation in ("silu", "swish")
    rows = Convolved(layer_idx, (conv1d.kernel_size[0] - 1, x.shape[1]), x.dtype, state_idx)
    y = step.mix(pooled.convolve, rows, x, conv1d.weight, conv1d.bias, is_silu, like=hidden_states)
    return y if is_silu or activation is None else ACT2FN[activation](y)


@replaces(
    path("qwen3_5", "torch_recurrent_gated_delta_rule"), path("glm5_next", "recurrent_kimi_delta_attention")
)
def _delta_rule(
    step: Mixing,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: object = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> tuple[Tensor, HeldState]:
    if not isinstance(initial_state, HeldState) or not output_final_state:
        raise Unsupported("its delta rule does not keep its state in the cache")
    (heads, width), held = value.shape[2:], initial_state
    inputs = *(x[:, 0] for x in (query, key, value, g, beta)), None, use_qk_l2norm_in_kernel
    shape = heads, key.shape[3], width
    out = step.recur(pooled.delta_rule, *inputs, like=value, layer=held.layer, state=shape, part=held.part)
    return out.to(query.dtype), replace(held, is_updated=True)


@replaces(path("nemotron_h", "mamba2_scan_forward"))
def _mamba2(
    step: Mixing,
    module: Any,
    hidden_states: Tensor,
    B: Tensor,
    C: Tensor,
    dt: Tensor,
    cache: object,
    **_: Any,
) -> Tensor:
    need(cache is not None, "its scan has no cache")
    heads, size = module.num_heads, module.ssm_state_size
    x = torch.unflatten(hidden_states[:, 0], 1, (heads, -1))
    b, c = (torch.unflatten(each[:, 0], 1, (-1, size)) for each in (B, C))
    dt = softplus(dt[:, 0].float() + module.dt_bias).clamp(*module.time_step_limit)
    inputs = x, dt, -torch.exp(module.A_log.float()), b, c, module.D
    state = heads, size, module.head_dim
    return step.recur(
        pooled.mamba2_rule, *inputs, like=hidden_states, layer=module.layer_idx, state=state, transposed=True
    )


@replaces(path("mamba", "mamba_scan_forward"))
def _selective_scan(
    step: Mixing,
    module: Any,
    hidden_states: Tensor,
    time_step: Tensor,
    B: Tensor,
    C: Tensor,
    gate: Tensor,
    cache: object,
    **_: Any,
) -> Tensor:
    need(cache is not None, "its scan has no cache")
    bias, a = module.dt_proj.bias, -torch.exp(module.A_log.float())
    dt = softplus(time_step[..., 0].float() + (0 if bias is None else bias))
    inputs = hidden_states[..., 0], dt, a, B[:, 0], C[:, 0], module.D
    rule, state = pooled.selective_scan_rule, a.shape[::-1]
    y = step.recur(rule, *inputs, like=hidden_states, layer=module.layer_idx, state=state, transposed=True)
    return y * silu(gate)
