#pragma once

#include "jit/program.h"
#include "jit/tunings.h"

namespace tilewright::tools {

// The text of each file of a CMake project that builds `program` as a C library, by path. It holds code for
// each of the named targets, or else for the host's, and `tunings` are for the host's. Throws ValueError for
// targets that do not exist or do not go together.
std::map<std::string, std::string> export_project(const jit::Program& program,
                                                  std::span<const jit::Tuning> tunings,
                                                  std::span<const std::string> targets);

}  // namespace tilewright::tools
