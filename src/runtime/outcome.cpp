#include "runtime/outcome.h"

#include "runtime/memory.h"
#include "tilewright/error.h"

namespace tilewright::runtime {

void Outcome::fail(int64_t number, std::span<const int64_t> values) noexcept {
  try {
    Failure failure{.number = number, .values = {values.begin(), values.end()}};
    if (!has_cause_.exchange(true)) failure_ = std::move(failure);
    stop();
  } catch (const std::bad_alloc&) {
    refuse(values.size_bytes(), "a kernel's error message");
  }
}

void Outcome::refuse(size_t bytes, const char* purpose) noexcept {
  if (!has_cause_.exchange(true)) {
    refused_bytes_ = bytes;
    refused_purpose_ = purpose;
  }
  stop();
}

void Outcome::stop_if_interrupted() {
  if (stopped() || !timer_.interrupted()) return;
  interrupted_ = true;
  stop();
}

Failure Outcome::cause() const {
  if (interrupted_) throw Interrupted();
  if (failure_) return *failure_;
  if (refused_purpose_) throw OutOfMemory(refused_bytes_, refused_purpose_);
  throw InternalError("a kernel failed without saying why");
}

}  // namespace tilewright::runtime
