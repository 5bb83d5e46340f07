#include "runtime/idlers.h"

#include <memory>

namespace tilewright::runtime {
namespace {

constexpr int kFanOut = 2;

}  // namespace

Idlers::Idlers(int workers, char* memory) : slots_(reinterpret_cast<Slot*>(memory), workers) {
  std::uninitialized_default_construct(slots_.begin(), slots_.end());
}

Idlers::~Idlers() { std::destroy(slots_.begin(), slots_.end()); }

bool Idlers::rouse(int worker) {
  Slot& slot = slots_[worker];
  if (slot.state == State::kBusy || slot.state.exchange(State::kBusy) == State::kBusy) return false;
  --count_;
  slot.waiter.wake();
  return true;
}

void Idlers::rouse_some(bool nests) {
  // Always from the first, which has worked most recently and so is the least likely to be asleep.
  for (int worker = 0, roused = 0; worker < std::ssize(slots_) && roused < kFanOut; ++worker) {
    if (nests && slots_[worker].state != State::kIdle) continue;
    if (rouse(worker)) ++roused;
  }
}

}  // namespace tilewright::runtime
