// Compiled kernels, kept on disk between processes. What is compiled and kept is the piece, by its content,
// so kernels share the launches that they have in common.
#pragma once

#include <functional>
#include <string_view>

#include "backends/cpu/module.h"
#include "ir/target.h"
#include "jit/linker.h"
#include "support/memo.h"

namespace tilewright::jit {

using Generate = std::function<std::vector<cpu::Piece>(Memo& searches)>;

// `recipe` and `target` must determine what `generate` returns, which is called only when neither the saved
// kernels nor the cache have a sound entry for them. It is given the searches of earlier compilations. `name`
// is for the user. Safe from many threads and processes at once. Throws CompileError if the compiler or the
// cache is unusable, and InternalError if a piece does not compile.
Executable load_or_build(std::string_view name, std::string_view recipe, const Target& target,
                         const Generate& generate);

// The same for a source that was written by hand, and defines `tilewright_kernel`.
Executable load_or_build(const std::string& source, const Target& target);

// The trace that was kept under `recipe`, or else what `trace` returns, which is then kept. Throws
// CompileError if the cache is unusable.
std::string load_or_trace(std::string_view recipe, const std::function<std::string()>& trace);

}  // namespace tilewright::jit
