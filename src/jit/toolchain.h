// The system's C++ compiler, as we use it on generated code.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <span>
#include "ir/target.h"
#include "support/hash.h"

namespace tilewright::jit {

// What generated code must be compiled with, wherever that is done.
std::vector<std::string> code_flags(const Target& target);

struct SourceFile {
  std::string text;
  bool optimised = true;
};

class Toolchain {
 public:
  // CXX, which may hold arguments, or else the first of c++, g++ and clang++ on PATH. Starts no process.
  // Throws CompileError if there is none.
  explicit Toolchain(const Target& target);

  [[nodiscard]] const std::vector<std::string>& command() const { return compiler_; }

  // Adds what decides the machine code besides the source: tilelib, the flags, and which build of which
  // compiler.
  void identify(Hash& hash) const;

  // The bytes of a shared library for each source, built side by side in the empty `directory`. Throws
  // std::system_error if that cannot be written, CompileError if the compiler is at fault, and InternalError
  // if the source is.
  std::vector<std::string> compile(std::span<const SourceFile> sources,
                                   const std::filesystem::path& directory) const;

 private:
  std::vector<std::string> compiler_;
  std::vector<std::string> flags_;
};

}  // namespace tilewright::jit
