#include "support/interrupt.h"

#include <atomic>
#include <ctime>

namespace tilewright {
namespace {

std::atomic<bool (*)()> hook = nullptr;
thread_local const std::atomic<bool>* helper_flag = nullptr;

std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

void set_interrupt_hook(bool (*wanted)()) { hook = wanted; }

bool InterruptTimer::interrupted() {
  const auto wanted = hook.load(std::memory_order_relaxed);
  if (wanted == nullptr) return false;
  const std::chrono::nanoseconds now = coarse_time();
  if (now < next_) return false;
  const bool is_first = next_.count() == 0;
  next_ = now + kPeriod;
  return !is_first && wanted();
}

void check_interrupt() {
  thread_local InterruptTimer timer;
  if (helper_flag != nullptr ? helper_flag->load(std::memory_order_relaxed) : timer.interrupted())
    throw Interrupted();
}

InterruptedBy::InterruptedBy(const std::atomic<bool>& flag) { helper_flag = &flag; }

InterruptedBy::~InterruptedBy() { helper_flag = nullptr; }

}  // namespace tilewright
