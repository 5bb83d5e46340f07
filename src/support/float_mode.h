// A thread's floating-point mode: how it rounds, whether it flushes subnormals, and what traps.
#pragma once

#include <cfenv>

namespace tilewright {

// While any of these lives, its thread is in IEEE 754's default mode. What the compiler makes is cached, and
// so must not depend on the mode of whoever asked first.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (holders_++ > 0) return;
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode& /*other*/) : DefaultFloatMode() {}
  DefaultFloatMode& operator=(const DefaultFloatMode&) = default;
  ~DefaultFloatMode() {
    if (--holders_ == 0) std::fesetenv(&callers_);
  }

 private:
  static inline thread_local int holders_ = 0;
  static inline thread_local std::fenv_t callers_{};
};

}  // namespace tilewright
