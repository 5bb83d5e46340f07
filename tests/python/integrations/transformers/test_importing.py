"""What importing tilewright.torch does to transformers, each time in a new process."""

import pytest

from models import published


def test_the_back_end_and_the_layers_leave_transformers_alone(python):
    script = """
        import sys
        import torch

        x = torch.ones(3)
        assert torch.compile(torch.exp, backend="tilewright")(x).allclose(x.exp())
        import tilewright.torch
        from tilewright.models import block, sequences

        assert tilewright.torch.coverage(lambda x: x.exp(), x).share == 1
        tilewright.torch.custom_op(tw.jit(lambda x: x + 1), "importing::add")
        assert "transformers" not in sys.modules

        sys.modules["transformers"] = None  # as if it were not installed
        try:
            tilewright.torch.accelerate(None)
        except ImportError as error:
            print(error)
        del sys.modules["transformers"]

        from transformers import AutoModelForCausalLM, LlamaConfig

        with torch.device("meta"):
            AutoModelForCausalLM.from_config(LlamaConfig(num_hidden_layers=1))
        assert "tilewright.integrations.transformers.ling" not in sys.modules
    """
    assert "accelerate needs transformers 5.19 or later" in python(script)


@pytest.mark.parametrize(
    "imports",
    [
        "import tilewright.torch, transformers",
        "from transformers import BailingHybridForCausalLM; import tilewright.torch, transformers",
    ],
    ids=["ours first", "theirs first"],
)
def test_ling_and_fp8_load_whichever_is_imported_first(python, tmp_path, imports):
    published.write(tmp_path / "ling", published.CONFIGS["tiny"] | {"quantization_config": published.FP8})
    script = f"""
        {imports}
        transformers.logging.disable_progress_bar()
        model = transformers.AutoModelForCausalLM.from_pretrained("ling")
        print(model.model.layers[1].mlp.experts.down_proj.parts[0].dtype)
    """
    assert python(script) == "torch.float8_e4m3fn"
