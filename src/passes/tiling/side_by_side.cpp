#include "passes/tiling/side_by_side.h"

#include <future>

#include "support/interrupt.h"
#include "tilewright/threads.h"

namespace tilewright::passes {

void side_by_side(const std::function<void()>& first, const std::function<void()>& second) {
  if (get_num_threads() == 1) {
    first();
    return second();
  }
  std::atomic<bool> has_failed = false;
  // It is deferred if no thread can be started. The future's destructor waits for it.
  std::future<void> other = std::async(std::launch::async | std::launch::deferred, [&] {
    const InterruptedBy flag(has_failed);
    second();
  });
  try {
    first();
    while (other.wait_for(InterruptTimer::kPeriod) == std::future_status::timeout) check_interrupt();
  } catch (...) {
    has_failed = true;
    throw;
  }
  other.get();
}

}  // namespace tilewright::passes
