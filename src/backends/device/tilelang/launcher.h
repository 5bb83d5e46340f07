#pragma once

#include "backends/device/tilelang/host.h"
#include "runtime/binding.h"

namespace tilewright::tilelang {

// A Python function that checks its arguments and runs a module's programs, after the table of its failures.
Launcher write_launcher(const Module& module, const runtime::Signature& signature);

// A Python function like that one, which calls the exported C function `library`.
Launcher write_wrapper(const Module& module, const runtime::Signature& signature, const std::string& library);

// The C++ function `run` of an export, over runtime/cuda/call.h. Its stages are `stage1`, `stage2` and so on.
Launcher write_cuda_launcher(const Module& module, const runtime::Signature& signature);

}  // namespace tilewright::tilelang
