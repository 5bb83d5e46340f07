"""A CPU without SGLang's compiled kernels. SGLang imports this very early, so it imports little."""

from typing import Any

from sglang.srt.platforms.cpu import CpuDeviceMixin
from sglang.srt.platforms.device_mixin import PlatformEnum
from sglang.srt.platforms.interface import SRTPlatform

from tilewright.integrations.sglang import BACKEND


class Platform(CpuDeviceMixin, SRTPlatform):
    _enum = PlatformEnum.OOT

    def apply_server_args_defaults(self, server_args: Any) -> None:
        from tilewright.integrations.sglang.config import configure

        configure(server_args)

    def get_default_attention_backend(self) -> str:
        return BACKEND

    def get_device(self, device_id: int = 0) -> str:
        return "cpu"

    def support_mamba_cache_extra_buffer(self) -> bool:
        return True
