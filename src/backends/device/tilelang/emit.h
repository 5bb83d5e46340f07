#pragma once

#include "ir/function.h"
#include "ir/target.h"
#include "runtime/binding.h"

namespace tilewright::tilelang {

// A Python module that needs only TileLang and PyTorch: a program for each launch of `function`, which is
// Tile IR for this accelerator, and a launcher with this signature. Its `__all__` names the launcher.
std::string emit(const ir::Function& function, const runtime::Signature& signature, const Target& target);

// A file of library/. The build embeds them.
std::string_view library_file(std::string_view name);

}  // namespace tilewright::tilelang
