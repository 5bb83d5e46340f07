#include "jit/code.h"

#include <unistd.h>

#include <memory>
#include <thread>

#include "backends/cpu/emit.h"
#include "backends/cpu/targets.h"
#include "ir/print.h"
#include "jit/cache.h"
#include "passes/backend.h"
#include "passes/pipeline.h"
#include "support/interrupt.h"
#include "tilewright/error.h"

namespace tilewright::jit {

runtime::Callable Code::entry() const {
  if (is_ready_.load(std::memory_order_acquire)) return executable_.callable();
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
  if (holder != 0 && !is_ready_) std::construct_at(&executable_);  // it may have left this half written
  if (!is_ready_) {
    const Target target = cpu::host_target();
    const std::string recipe = ir::print(function).text + passes::print(settings);
    executable_ = load_or_build(function.name, recipe, target, [&](Memo& searches) {
      const ir::Function lowered =
          passes::lower(function, target, {.settings = settings, .searches = &searches});
      return cpu::as_pieces(cpu::emit(lowered, target));
    });
    is_ready_.store(true, std::memory_order_release);
  }
  return executable_.callable();
}

Target Code::target() const {
  return is_ready_.load(std::memory_order_acquire) ? executable_.target : cpu::host_target();
}

std::string Code::source(const Target& target) const {
  return target.backend->emit(passes::lower(function, target, {.settings = settings}), signature, target);
}

}  // namespace tilewright::jit
