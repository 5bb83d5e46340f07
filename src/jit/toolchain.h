// Running the C++ compiler on generated code.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/target.h"
#include "jit/compiler.h"
#include "support/hash.h"

namespace tilewright::jit {

struct SourceFile {
  std::string text;
  bool optimised = true;
};

class Toolchain {
 public:
  // Starts no process. Throws CompileError if there is no compiler.
  explicit Toolchain(const Target& target) : compilers_(find_compilers(target)) {}

  [[nodiscard]] const Words& command() const { return compilers_[0].command; }

  // Adds what decides the machine code besides the source: tilelib, the flags, and which build of which
  // compiler.
  void identify(Hash& hash) const;

  // The bytes of a shared library for each source, built side by side in the empty `directory`. Throws
  // std::system_error if that cannot be written, CompileError if the compiler is at fault, and InternalError
  // if the source is.
  std::vector<std::string> compile(std::span<const SourceFile> sources,
                                   const std::filesystem::path& directory) const;

 private:
  std::vector<Compiler> compilers_;  // a later one is tried if those before it are too old or broken
};

}  // namespace tilewright::jit
