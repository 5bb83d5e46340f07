"""vLLM's entry points. They run wherever vLLM does, so they import no more until they have seen a CPU."""

import importlib.metadata

from tilewright.integrations.engines import any_answers, is_supported


def platform() -> str | None:
    """Gives vLLM's CPU platform to a build for no device, unless another platform wants that build."""
    from vllm import platforms, plugins

    if "empty" not in importlib.metadata.version("vllm"):
        return None
    others = plugins.load_plugins_by_group(plugins.PLATFORM_PLUGINS_GROUP).values()
    if any_answers([*platforms.builtin_platform_plugins.values(), *set(others) - {platform}]):
        return None
    return "vllm.platforms.cpu.CpuPlatform" if is_supported("vLLM", needed=True) else None


def register() -> None:
    from vllm.platforms import current_platform

    if current_platform.is_cpu() and is_supported("vLLM"):
        from tilewright.integrations.vllm.config import install

        install()
