#pragma once

#include <memory>
#include <string>

#include "tilelib/abi.h"

namespace tilewright::jit {

// A compiled kernel, loaded into this process for as long as the object lives.
class Library {
 public:
  // Throws CompileError if the file cannot be loaded, InternalError if it is not a complete kernel.
  explicit Library(const std::string& path);

  tl::Entry entry() const { return entry_; }

 private:
  std::unique_ptr<void, int (*)(void*)> handle_;
  tl::Entry entry_ = nullptr;
};

}  // namespace tilewright::jit
