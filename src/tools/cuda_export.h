#pragma once

#include <map>

#include "jit/program.h"

namespace tilewright::tools {

// A CUDA library, but for its kernels.cu and the headers that that includes, which come from TileLang.
struct CudaProject {
  std::string library;  // its name
  std::string module;   // whose programs are the kernels
  std::map<std::string, std::string> files;
};

// `suffix` ends the library's name, so that several schedules of one kernel can share a program.
CudaProject export_cuda_project(const jit::Program& program, const passes::Settings& settings,
                                const std::string& suffix);

}  // namespace tilewright::tools
