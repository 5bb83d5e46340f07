// Compiled kernels, kept on disk between processes.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "ir/target.h"
#include "jit/library.h"

namespace tilewright::jit {

// `recipe` and `target` must determine what `generate_source` returns, which is called only when the cache
// has no sound entry for them from this build of Tilewright and this compiler. Safe from many threads and
// processes at once. Throws CompileError if the compiler or the cache is unusable, and InternalError if the
// source does not compile.
Library load_or_build(std::string_view recipe, const Target& target,
                      const std::function<std::string()>& generate_source);

}  // namespace tilewright::jit
