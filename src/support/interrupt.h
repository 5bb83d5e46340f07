// Ctrl-C. Long work asks now and then whether the application wants it to end.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>

namespace tilewright {

struct Interrupted : std::exception {
  [[nodiscard]] const char* what() const noexcept override { return "interrupted"; }
};

// `wanted` runs on the thread that started the work. Without one, nothing is ever interrupted.
void set_interrupt_hook(bool (*wanted)());

// Asks the hook about once in a period, since that may take a lock, and not at all in the first.
class InterruptTimer {
 public:
  static constexpr std::chrono::milliseconds kPeriod{100};

  [[nodiscard]] bool interrupted();

 private:
  std::chrono::nanoseconds next_{0};
};

// For work that can throw: throws Interrupted. Takes a few nanoseconds.
void check_interrupt();

// While it lasts, check_interrupt on this thread looks at `flag` and not at the hook. It is for a thread that
// helps the one that started the work.
class InterruptedBy {
 public:
  explicit InterruptedBy(const std::atomic<bool>& flag);
  InterruptedBy(const InterruptedBy&) = delete;
  InterruptedBy& operator=(const InterruptedBy&) = delete;
  ~InterruptedBy();
};

}  // namespace tilewright
