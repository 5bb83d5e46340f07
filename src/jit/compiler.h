// Which C++ compiler builds generated code, and how it is called.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/target.h"

namespace tilewright::jit {

using Words = std::vector<std::string>;

inline constexpr const char* kInstallAdvice =
    "run `pip install 'tilewright[compiler]'`, or install GCC 12+ or Clang 16+ (for example "
    "`apt install g++`), or set CXX to the path of one";

// What generated code must be compiled with, wherever that is done.
Words code_flags(const Target& target);

struct Compiler {
  Words command;
  Words flags;      // that make a shared library for the target
  Words libraries;  // which follow the source
};

// The path of the `zig` that came with Tilewright, for a machine with no compiler of its own.
void set_bundled_compiler(const std::string& zig);

// The best first. CXX, which may hold arguments, is the only one if it is set. Otherwise there are c++, g++
// and clang++ on PATH, and the bundled one. Starts no process. Throws CompileError if there is none.
std::vector<Compiler> find_compilers(const Target& target);

}  // namespace tilewright::jit
