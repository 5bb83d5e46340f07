#include "jit/code.h"

#include "codegen/cpu/emit.h"
#include "ir/print.h"
#include "jit/cache.h"
#include "jit/targets.h"
#include "passes/pipeline.h"
#include "support/interrupt.h"
#include "tilewright/error.h"

namespace tilewright::jit {

tl::Entry Code::entry() const {
  if (const tl::Entry ready = entry_.load(std::memory_order_acquire)) return ready;
  const std::thread::id self = std::this_thread::get_id();
  for (std::thread::id other; !compiling_.compare_exchange_strong(other, self); other = {}) {
    if (other == self)
      throw CompileError(function.name + " was called by a signal handler while it was being compiled");
    check_interrupt();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  const auto release = [](std::atomic<std::thread::id>* holder) { *holder = std::thread::id(); };
  const std::unique_ptr<std::atomic<std::thread::id>, decltype(release)> turn(&compiling_);
  if (!library_) {
    target_ = host_target();
    library_.emplace(load_or_build(ir::print(function).text + passes::print(settings), target_,
                                   [&] { return source(target_); }));
    entry_.store(library_->entry(), std::memory_order_release);
  }
  return library_->entry();
}

Target Code::target() const { return entry_.load(std::memory_order_acquire) ? target_ : host_target(); }

std::string Code::source(const Target& target) const {
  return cpu::emit(passes::lower(function, target, {.settings = settings}), target).text;
}

}  // namespace tilewright::jit
