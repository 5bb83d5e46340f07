// The host's side of a module: a Python function that checks its arguments, allocates, and launches.
#pragma once

#include "backends/device/tilelang/task.h"
#include "runtime/binding.h"

namespace tilewright::tilelang {

struct Launcher {
  std::string name;
  std::string source;               // with the table of its failures
  std::vector<std::string> stages;  // the programs that it launches
};

Launcher write_launcher(const Module& module, const runtime::Signature& signature);

}  // namespace tilewright::tilelang
