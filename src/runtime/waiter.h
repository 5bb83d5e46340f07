#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

namespace tilewright::runtime {

// Where one thread waits for a condition on sequentially consistent atomics. Whoever makes it true calls
// wake.
class alignas(64) Waiter {
 public:
  // It gives up after sleeping for `patience`.
  template <class Condition>
  void wait_until(Condition holds, std::optional<std::chrono::milliseconds> patience = std::nullopt) {
    const auto start = std::chrono::steady_clock::now();
    while (!holds()) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > kSpinTime) {
        std::unique_lock lock(mutex_);
        asleep_ = true;
        if (patience) {
          woken_.wait_for(lock, *patience, holds);
        } else {
          woken_.wait(lock, holds);
        }
        asleep_ = false;
        return;
      }
      if (waited > kSelfishTime) std::this_thread::yield();
    }
  }

  void wake() {
    if (!asleep_) return;
    // Once we have held the lock, the sleeper has either seen the change or is waiting to be notified.
    mutex_.lock();
    mutex_.unlock();
    woken_.notify_one();
  }

 private:
  // Long enough to bridge the Python between two calls; waking a sleeper takes tens of microseconds.
  static constexpr std::chrono::microseconds kSpinTime{300};
  // After this a spinner offers its core to others, in case the thread that it waits for needs it.
  static constexpr std::chrono::microseconds kSelfishTime{20};

  std::atomic<bool> asleep_ = false;
  std::mutex mutex_;
  std::condition_variable woken_;
};

}  // namespace tilewright::runtime
