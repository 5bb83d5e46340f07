#include "jit/code.h"

#include <unistd.h>

#include <memory>
#include <thread>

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
  const auto process = static_cast<uint64_t>(getpid());
  const uint64_t self = process << 32 | static_cast<uint32_t>(gettid());
  uint64_t holder = 0;
  while (!compiling_.compare_exchange_strong(holder, self)) {
    if (holder == self)
      throw CompileError(function.name + " was called by a signal handler while it was being compiled");
    if (holder >> 32 != process) continue;  // that thread did not survive a fork, so take the lock from it
    check_interrupt();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    holder = 0;
  }
  const auto release = [](std::atomic<uint64_t>* lock) { *lock = 0; };
  const std::unique_ptr<std::atomic<uint64_t>, decltype(release)> turn(&compiling_);
  if (holder != 0 && !entry_) {  // it may have left these half written
    std::construct_at(&target_);
    std::construct_at(&library_);
  }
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
