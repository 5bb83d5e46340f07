// Which tasks of one launch have been handed out, and which have finished.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/memory.h"
#include "tilelib/abi.h"

namespace tilewright::runtime {

// Tasks go out in batches, so that tiny ones cost no atomic operation each. The batches are divided into
// queues, at most one for each worker, and each queue is taken from its front: consecutive tasks suit the
// prefetchers, and give a worker the same data from one launch to the next.
class Progress {
 public:
  struct alignas(kAlignment) Queue {
    std::atomic<tl::index> next;
    tl::index end;
  };

  // What the constructor needs at `memory`: a multiple of kAlignment.
  static size_t bytes(const tl::Launch& launch, int workers);
  Progress(const tl::Launch& launch, int workers, char* memory);

  std::span<Queue> queues() const { return queues_; }
  tl::Range tasks(tl::index batch) const;

  // Whoever sees that tasks have finished also sees what they stored.
  void finish(tl::index batch);
  bool finished() const { return unfinished_ == 0; }
  bool finished(tl::Range tasks) const;

 private:
  tl::index count_;
  tl::index batch_size_;
  std::span<Queue> queues_;
  std::atomic<uint64_t>* finished_batches_;  // a bit for each
  alignas(kAlignment) std::atomic<tl::index> unfinished_;
};

}  // namespace tilewright::runtime
