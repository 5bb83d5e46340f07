"""Usage: lower_ascend.py MODULE.py ...

Runs in TileLang-Ascend's environment. For each stage of each module and each of TileLang's two generators, it
writes MODULE.STAGE.TARGET.cpp, or else MODULE.STAGE.TARGET.error.
"""

import inspect
import runpy
import sys
import traceback
from pathlib import Path

import tilelang
import tilelang.utils.target

# One of its passes asks, and would otherwise plan memory as for a GPU.
tilelang.utils.target.check_npu_availability = lambda: True

for path in map(Path, sys.argv[1:]):
    module = runpy.run_path(str(path))
    for name in [name for name in module if name.startswith("_stage")]:
        for target in ("ascendc", "pto"):
            try:
                with tilelang.transform.PassContext(opt_level=3, config=module["_OPTIONS"]):
                    program = inspect.unwrap(module[name])()
                    lowered = tilelang.lower(program, target=target, platform=module["PLATFORM"])
                path.with_suffix(f".{name}.{target}.cpp").write_text(lowered.kernel_source)
            except Exception:
                path.with_suffix(f".{name}.{target}.error").write_text(traceback.format_exc())
