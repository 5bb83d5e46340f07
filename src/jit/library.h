#pragma once

#include <memory>
#include <string>

namespace tilewright::jit {

// A shared library, loaded into this process for as long as the object lives.
class Library {
 public:
  // Throws CompileError if the file cannot be loaded, InternalError if it needs more than the C library.
  explicit Library(const std::string& path);

  // The value of a pointer that it exports.
  [[nodiscard]] void* pointer(const std::string& name) const;

 private:
  std::unique_ptr<void, int (*)(void*)> handle_;
};

}  // namespace tilewright::jit
