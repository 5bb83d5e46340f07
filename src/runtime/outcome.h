// Whether a call has stopped, and why. Generated code is built without exceptions, so the cause is noted here
// and reported once the kernel has returned.
#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <span>

#include "runtime/call.h"
#include "support/interrupt.h"

namespace tilewright::runtime {

// Any worker may stop the call. The first cause counts, unless there is an interrupt too.
class Outcome {
 public:
  bool stopped() const { return stopped_; }
  void stop() noexcept { stopped_ = true; }

  void fail(int64_t number, std::span<const int64_t> values) noexcept;
  void refuse(size_t bytes, const char* purpose) noexcept;
  // On the calling thread alone.
  void stop_if_interrupted();

  // Returns the kernel's own failure, and throws any other cause. Call it after all workers have finished.
  Failure cause() const;

 private:
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> has_cause_ = false;
  std::optional<Failure> failure_;
  size_t refused_bytes_ = 0;
  const char* refused_purpose_ = nullptr;
  InterruptTimer timer_;
  bool interrupted_ = false;
};

}  // namespace tilewright::runtime
