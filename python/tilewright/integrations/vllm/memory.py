"""The size of the cache. vLLM's worker counts one NUMA node's memory, but ours runs on all of them."""

import re
from pathlib import Path
from typing import Any

import psutil  # type: ignore[import-untyped, unused-ignore]
from vllm.utils import cpu_resource_utils as resources

from tilewright.tools import units

_POLICY = Path("/proc/self/numa_maps")


def cache_bytes(cache_config: Any) -> int:
    total, available = _memory()
    wanted: int | None = cache_config.kv_cache_memory_bytes
    if wanted is None:
        share, used = cache_config.resolved_gpu_memory_utilization, psutil.Process().memory_info().rss
        if (wanted := int(total * share) - used) <= 0:
            raise ValueError(
                f"the model takes {units.size(used)} of {units.size(total)}, which leaves no cache within "
                f"--gpu-memory-utilization={share}: raise that, or give --kv-cache-memory-bytes"
            )
    if wanted > available:
        raise ValueError(
            f"the cache would take {units.size(wanted)}, but only {units.size(available)} of memory is "
            "available: give a smaller --kv-cache-memory-bytes"
        )
    return wanted


def without_slots(cache: int, count: int, size: int) -> int:
    """What is left of the cache after the states of so many requests."""
    if count * size >= cache:
        raise ValueError(
            f"a request's states take {units.size(size)}, so --max-num-seqs={count} leaves nothing of a "
            f"cache of {units.size(cache)}: lower that, or give a larger --kv-cache-memory-bytes"
        )
    return cache - count * size


def _memory() -> tuple[int, int]:
    """In all and available, on the nodes that this process may use, and within its control group's limit."""
    nodes, machine = [resources.get_memory_node_info(node) for node in _nodes()], psutil.virtual_memory()
    total = min(sum(node.total_memory for node in nodes), machine.total)
    available = sum(node.available_memory for node in nodes)
    if limit := resources.get_cgroup_memory_limit():
        return min(total, limit), max(min(available, limit - (resources.get_cgroup_memory_usage() or 0)), 0)
    return total, available


def _nodes() -> list[int]:
    """Fewer under `numactl --membind`."""
    nodes: list[int] = resources.get_visible_memory_node()
    if _POLICY.exists() and (bound := re.match(r"\w+ bind[^:]*:(\S+)", _POLICY.read_text())):
        return [node for node in nodes if node in resources.parse_id_list(bound[1])]
    return nodes
