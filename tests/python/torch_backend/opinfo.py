"""PyTorch's own sample inputs, through the back end.

`python -m torch_backend.opinfo [PATTERN] [SAMPLES]`, in tests/python, runs every operator that has rules.
"""

import random
import re
import sys
import warnings
from unittest import mock

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

from tilewright.torch.compiler import partition

DTYPES = [torch.float32, torch.float32, torch.bfloat16, torch.int64, torch.int8, torch.bool, torch.float64]
NAMES = """
    abs add addcdiv addcmul addmm addr all amax amin aminmax any argmax argmin argsort baddbmm bitwise_and
    bitwise_not bitwise_or bitwise_xor bmm cat ceil clamp clamp_max clamp_min constant_pad_nd cos cosh
    count_nonzero cumsum div dot einsum eq exp exp2 expm1 flip floor floor_divide frac gather ge gt
    index_add index_copy index_fill index_put index_select isinf isnan le lerp linalg.vector_norm log log10
    log1p log2 log_softmax logaddexp logical_and logical_not logical_or logical_xor logit logsumexp lt
    masked_fill matmul max maximum mean min minimum mm mul mv nan_to_num nansum native_layer_norm ne neg
    outer pow reciprocal remainder repeat round rsqrt rsub scatter scatter_add select_scatter sigmoid sign
    sin sinh slice_scatter softmax sort sqrt square stack std std_mean sub sum take_along_dim tan tanh
    tensordot topk tril triu trunc var var_mean where xlogy erf __getitem__ bfloat16 bool byte float long
"""
FUNCTIONAL = """
    batch_norm celu cosine_similarity cross_entropy elu embedding gelu glu group_norm hardsigmoid hardswish
    hardtanh layer_norm leaky_relu linear logsigmoid mish mse_loss normalize prelu relu relu6 rms_norm
    scaled_dot_product_attention selu silu softplus softsign threshold
"""
WANTED = {*NAMES.split(), *(f"nn.functional.{name}" for name in FUNCTIONAL.split())}
OPERATORS = {
    op.full_name: op for op in op_db if op.name in WANTED and set(DTYPES) & op.supported_dtypes("cpu")
}


def draw(op, seed):
    rng = random.Random(f"{op.full_name} {seed}")
    dtype = rng.choice([dtype for dtype in DTYPES if dtype in op.supported_dtypes("cpu")])
    torch.manual_seed(seed)
    samples = [s for s in op.sample_inputs("cpu", dtype) if not s.kwargs.get("dropout_p")]
    rich = [s for s in samples if all(x.numel() > 1 for x in tensors(s.input))]
    return rng.choice(rich if rich and rng.random() < 0.8 else samples), rng.random() < 0.3


def tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def copied(tree, dtype=None):
    def copy(x):
        if not isinstance(x, torch.Tensor):
            return x
        return x.to(dtype, copy=True) if dtype and x.is_floating_point() else x.clone()

    return tree_map(copy, tree)


def check(op, seed):
    """Ours is within a few roundings of eager's result, or else as near to float64's as that is.

    Gives whether any of it was compiled.
    """
    sample, dynamic = draw(op, seed)
    arguments = (sample.input, *sample.args), sample.kwargs

    def call(args, kwargs):
        return op.op(*args, **kwargs)

    torch._dynamo.reset()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        expected = tensors(call(*copied(arguments)))
        with mock.patch.object(partition, "_kernel", wraps=partition._kernel) as make:
            found = tensors(torch.compile(call, backend="tilewright", dynamic=dynamic)(*copied(arguments)))
        for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if not ours.is_floating_point():
                if not (op.name == "topk" and number == 1):  # its ties go either way
                    torch.testing.assert_close(ours, theirs)
                continue
            eps = torch.finfo(ours.dtype).eps * (2 if ours.itemsize == 2 else 16)
            scale = theirs.nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
            if not torch.allclose(ours.double(), theirs.double(), rtol=0, atol=eps * scale, equal_nan=True):
                exact = tensors(call(*copied(arguments, torch.float64)))[number].double()
                slack = (theirs.double() - exact).nan_to_num(0, 0, 0).abs().max().item()
                torch.testing.assert_close(
                    ours.double(), exact, rtol=0, atol=eps * scale + slack, equal_nan=True
                )
    return make.called


def main(pattern="", samples="3"):
    compiled = 0
    for name, op in OPERATORS.items():
        for seed in range(int(samples)) if re.search(pattern, name) else ():
            try:
                compiled += check(op, seed)
            except Exception as error:
                sample, dynamic = draw(op, seed)
                print(f"{name}, seed {seed}, {dynamic=}: {sample.summary()}\n{error!r:.900}\n", flush=True)
    print(f"{compiled} samples were compiled, and agree")


if __name__ == "__main__":
    main(*sys.argv[1:])
