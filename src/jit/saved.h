// Kernels and traces that are shipped with a program: written to TILEWRIGHT_SAVE_KERNELS, and read from
// TILEWRIGHT_KERNELS. Those directories have a folder for each build of Tilewright and each instruction set.
// Unlike the cache's, their keys leave out the compiler, and the machine's cores and caches.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ir/target.h"
#include "jit/linker.h"

namespace tilewright::jit {

// If what is there cannot be used, these say why on standard error, once.
std::optional<Executable> saved_kernel(std::string_view recipe, const Target& target);
std::optional<std::string> saved_trace(std::string_view recipe);

// These do nothing unless TILEWRIGHT_SAVE_KERNELS is set. Safe from many threads and processes at once. They
// throw CompileError if the directory cannot be written.
void save_kernel(std::string_view recipe, const Executable& kernel);
void save_trace(std::string_view recipe, const std::string& trace);

// TILEWRIGHT_KERNELS, or an empty path.
std::filesystem::path saved_location();

}  // namespace tilewright::jit
