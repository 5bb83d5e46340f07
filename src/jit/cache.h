// Compiled kernels, kept on disk between processes. What is compiled and kept is the piece, by its content,
// so kernels share the launches that they have in common.
#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "backends/cpu/module.h"
#include "ir/target.h"
#include "jit/library.h"
#include "runtime/call.h"
#include "support/memo.h"

namespace tilewright::jit {

// A kernel in this process.
struct Executable {
  std::map<std::string, Library> libraries;  // by name
  std::vector<void*> pieces;                 // the entry point, and then the others

  [[nodiscard]] runtime::Callable callable() const {
    return {reinterpret_cast<tl::Entry>(pieces[0]), static_cast<const void*>(pieces.data())};
  }
};

// `recipe` and `target` must determine what `generate` returns, which is called only when the cache has no
// sound entry for them from this build of Tilewright and this compiler. It is given the searches of earlier
// compilations. Safe from many threads and processes at once. Throws CompileError if the compiler or the
// cache is unusable, and InternalError if a piece does not compile.
Executable load_or_build(std::string_view recipe, const Target& target,
                         const std::function<std::vector<cpu::Piece>(Memo& searches)>& generate);

// The same for a source that was written by hand, and defines `tilewright_kernel`.
Executable load_or_build(const std::string& source, const Target& target);

// The trace that was kept under `recipe`, or else what `trace` returns, which is then kept. Throws
// CompileError if the cache is unusable.
std::string load_or_trace(std::string_view recipe, const std::function<std::string()>& trace);

}  // namespace tilewright::jit
