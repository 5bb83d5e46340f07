"""Times calls of the library's operators on an accelerator's tensors, beside PyTorch and the device's limits.

This needs Tilewright and TileLang on that machine. `make gpu-bundle` times exported kernels without them.
"""

import argparse

import torch

from gpu import timing
from gpu.workloads import WORKLOADS
from operator_kernels import KERNELS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--device", default="cuda", choices=["cuda", "npu"])
    options = parser.parse_args()
    print(f"{torch.get_device_module(options.device).get_device_name()}, PyTorch {torch.__version__}\n")
    print(timing.TABLE_HEAD)
    for name, workload in WORKLOADS.items():
        if options.pattern in name:
            figures = timing.compare(name, KERNELS[workload.kernel], options.device, options.device == "cuda")
            print(timing.table_row(name, figures), flush=True)
            timing.arguments.cache_clear()


if __name__ == "__main__":
    main()
