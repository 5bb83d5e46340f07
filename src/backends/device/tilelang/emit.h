#pragma once

#include "ir/function.h"
#include "ir/target.h"
#include "runtime/binding.h"

namespace tilewright::tilelang {

// A Python module that needs only TileLang and PyTorch: a program for each launch of `function`, which is
// Tile IR for this accelerator, and a launcher with this signature. Its `__all__` names the launcher.
std::string emit(const ir::Function& function, const runtime::Signature& signature, const Target& target);

struct CudaSources {
  std::string module;
  int stages;            // how many programs it has
  std::string launcher;  // C++ that launches them
  std::string wrapper;   // a Python module that calls the C function
  std::string digest;    // which the wrapper looks for in the library
};

// For an export whose C function is `library`.
CudaSources emit_for_export(const ir::Function& function, const runtime::Signature& signature,
                            const Target& target, const std::string& library);

// A file of library/. The build embeds them.
std::string_view library_file(std::string_view name);

}  // namespace tilewright::tilelang
