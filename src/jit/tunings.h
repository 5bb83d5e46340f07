#pragma once

#include "jit/code.h"
#include "runtime/binding.h"

namespace tilewright::jit {

// Code that was tuned for some sizes, and runs only near them.
struct Tuning {
  std::vector<runtime::SizeRange> sizes;
  std::shared_ptr<const Code> code;
};

}  // namespace tilewright::jit
