"""The exchanges that the layers need, over torch.distributed. Rows travel as bytes, so any type will do."""

from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor


class Group:
    def __init__(self, group: dist.ProcessGroup | None) -> None:
        if not dist.is_initialized():
            raise ValueError(
                'start the ranks with torchrun, and call torch.distributed.init_process_group("gloo") first'
            )
        self._group = group
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not in that group")

    def exchange(self, rows: Tensor, sent: Sequence[int], received: Sequence[int]) -> Callable[[], Tensor]:
        """Starts to send each rank its number of rows, in order. The result waits for those that come."""
        arrived = rows.new_empty(sum(received), rows.shape[1])
        leaving = rows.contiguous() if len(rows) else rows.new_empty(rows.shape)  # whose strides may be 0
        work = dist.all_to_all_single(
            arrived.view(torch.uint8),
            leaving.view(torch.uint8),
            list(received),
            list(sent),
            self._group,
            async_op=True,
        )

        def wait() -> Tensor:
            assert work is not None
            work.wait()
            return arrived

        return wait

    def gather(self, rows: Tensor, counts: Sequence[int]) -> Callable[[], Tensor]:
        """The same, for every rank's rows. Gloo's own all-gather takes only equal counts."""
        return self.exchange(rows.repeat(self.size, 1), [len(rows)] * self.size, counts)

    def add_up(self, values: Tensor) -> None:
        dist.all_reduce(values, group=self._group)
