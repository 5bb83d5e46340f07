#pragma once

#include <atomic>

#include "ir/function.h"
#include "ir/target.h"
#include "jit/cache.h"
#include "passes/settings.h"
#include "runtime/binding.h"

namespace tilewright::jit {

// A function's machine code under some settings. Any number of threads may use it at once.
class Code {
 public:
  // `function` is Tensor IR. It and `signature` must outlive this.
  Code(const ir::Function& function, const runtime::Signature& signature, passes::Settings settings = {})
      : function(function), signature(signature), settings(std::move(settings)) {}

  const ir::Function& function;
  const runtime::Signature& signature;
  const passes::Settings settings;

  // Compiles at the first use, once. A failure is thrown, and the next use tries again.
  [[nodiscard]] runtime::Callable entry() const;
  // The target that it was compiled for or, before that, the current one.
  [[nodiscard]] Target target() const;
  [[nodiscard]] std::string source(const Target& target) const;
  [[nodiscard]] std::string source() const { return source(target()); }

 private:
  // A lock whose waiters can be interrupted: the process and the thread that hold it, or 0.
  mutable std::atomic<uint64_t> compiling_ = 0;
  mutable Executable executable_;
  mutable std::atomic<bool> is_ready_ = false;  // set last
};

}  // namespace tilewright::jit
