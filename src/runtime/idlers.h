// The workers of a team that have nothing to do. Each waits on its own, and is roused only when there is
// something for it, so that many more workers than cores do not take the cores from those that have work.
#pragma once

#include <atomic>
#include <cstddef>
#include <span>

#include "runtime/waiter.h"
#include "support/interrupt.h"

namespace tilewright::runtime {

class Idlers {
 public:
  // What the constructor needs at `memory`, which is aligned to 64.
  static size_t bytes(int workers) { return workers * sizeof(Slot); }
  Idlers(int workers, char* memory);
  Idlers(const Idlers&) = delete;
  Idlers& operator=(const Idlers&) = delete;
  ~Idlers();

  // Waits to be roused, unless `has_work()`. That is asked once the worker counts as idle, so whoever makes
  // it true later and then rouses the worker cannot be missed. Worker 0 also wakes now and then, since only
  // it can notice an interrupt.
  template <class Condition>
  void rest(int worker, bool may_nest, Condition has_work) {
    Slot& slot = slots_[worker];
    ++count_;
    slot.state = may_nest ? State::kIdle : State::kIdleInTask;
    if (has_work()) rouse(worker);
    const auto patience = worker == 0 ? std::optional(InterruptTimer::kPeriod) : std::nullopt;
    slot.waiter.wait_until([&] { return slot.state == State::kBusy; }, patience);
    rouse(worker);
  }

  bool any() const { return count_ > 0; }

  // False if it was not idle.
  bool rouse(int worker);
  // Rouses a few that can run such a task. They rouse more in turn if they find more.
  void rouse_some(bool nests);

 private:
  enum class State { kBusy, kIdle, kIdleInTask };

  struct Slot {
    std::atomic<State> state = State::kBusy;
    Waiter waiter;
  };

  std::span<Slot> slots_;
  alignas(64) std::atomic<int> count_ = 0;
};

}  // namespace tilewright::runtime
