"""vLLM's CPU worker, with its runner that needs no Triton."""

import os
import time
from typing import Any

import torch
from vllm.logger import init_logger
from vllm.utils.torch_utils import set_random_seed
from vllm.v1.worker.cpu_worker import CPUWorker
from vllm.v1.worker.gpu_worker import init_worker_distributed_environment
from vllm.v1.worker.worker_base import CompilationTimes

from tilewright.integrations import threads
from tilewright.integrations.vllm import bookkeeping, memory
from tilewright.integrations.vllm.config import TRACED
from tilewright.integrations.vllm.runner import DraftingRunner, Runner, TracedRunner
from tilewright.integrations.vllm.traced import Traced

_LOG = init_logger("vllm.tilewright")


class Worker(CPUWorker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        threads.keep_threads()
        bookkeeping.install()
        super().__init__(*args, **kwargs)

    def init_device(self) -> None:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # it listens, though it has no peers
        config, self.device = self.vllm_config, torch.device("cpu")
        address = self.distributed_init_method
        init_worker_distributed_environment(config, self.rank, address, self.local_rank, "gloo")
        set_random_seed(self.model_config.seed)
        self.model_runner = self._runner_class()(config, self.device)

    def compile_or_warm_up_model(self) -> Any:
        _LOG.info("Compiling Tilewright's kernels, unless they are cached.")
        start = time.perf_counter()
        with torch.inference_mode():
            self.model_runner.model.warm_up()
        _LOG.info(threads.report())
        return CompilationTimes(language_model=time.perf_counter() - start, encoder=0)

    def determine_available_memory(self) -> int:
        cache, model = memory.cache_bytes(self.cache_config), self.model_runner.model
        return model.bytes_for_pages(cache) if isinstance(model, Traced) else cache

    def _runner_class(self) -> type[Runner]:
        if self.model_config.architecture == TRACED:
            return TracedRunner
        return DraftingRunner if self.speculative_config else Runner

    def _validate_triton(self) -> None:
        pass
