"""SGLang's entry points. They run wherever SGLang does, so they import no more until they have seen a CPU."""

import os

from tilewright.integrations.engines import any_answers, is_supported

_NAME = "tilewright"
BACKEND = "tilewright"  # our attention's name in the server's options


def find_platform() -> str | None:
    """Ours, if it is asked for by name, or if SGLang would otherwise have no platform."""
    if os.environ.get("SGLANG_PLATFORM") != _NAME and _has_another_platform():
        return None
    return f"{__name__}.platform.Platform" if is_supported("SGLang", needed=True) else None


def register() -> None:
    from sglang.srt.platforms import current_platform

    if type(current_platform).__module__.startswith(__name__):
        from tilewright.integrations.sglang.hooks import install

        install()


def _has_another_platform() -> bool:
    import torch
    from sglang.srt import platforms, plugins

    if torch.accelerator.is_available():
        return True
    own = [
        probe for name, probe in vars(platforms).items() if name.endswith("_available") and callable(probe)
    ]
    others = [probe for probe, _ in plugins.load_plugins_by_group(plugins.PLATFORM_PLUGINS_GROUP).values()]
    return any_answers([*own, *(probe for probe in others if probe is not find_platform)])
