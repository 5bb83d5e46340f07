#include "runtime/progress.h"

#include <algorithm>
#include <memory>
#include <new>

namespace tilewright::runtime {
namespace {

// A batch of about 10 µs hides the cost of handing it out. A short launch is cut finer, down to a limit, so
// that little of it is left to one worker at the end.
constexpr double kBatchCycles = 40000;
constexpr double kMinBatchCycles = 4000;
constexpr double kBatchesPerWorker = 16;
// The iterations of a loop may be very uneven, whatever the estimate says.
constexpr double kNestingBatchesPerWorker = 256;
constexpr double kMaxBatches = 1 << 15;

constexpr tl::index kWordBits = 64;
constexpr uint64_t kAllBits = ~uint64_t{0};

tl::index divide_up(tl::index a, tl::index b) { return a / b + (a % b != 0 ? 1 : 0); }

struct Division {
  tl::index batch_size = 1;
  tl::index batches = 0;
  tl::index queues = 0;
  tl::index words = 0;
};

Division divide(const tl::Launch& launch, int workers) {
  if (launch.count <= 0) return {};
  const double for_balance = launch.nests
                                 ? kNestingBatchesPerWorker * workers
                                 : std::min(kBatchesPerWorker * workers, launch.cycles / kMinBatchCycles);
  const double wanted = std::max({1.0, for_balance, launch.cycles / kBatchCycles});
  const tl::index size =
      std::max<tl::index>(1, launch.count / static_cast<tl::index>(std::min(wanted, kMaxBatches)));
  const tl::index batches = divide_up(launch.count, size);
  return {.batch_size = size,
          .batches = batches,
          .queues = std::min<tl::index>(batches, workers),
          .words = divide_up(batches, kWordBits)};
}

}  // namespace

size_t Progress::bytes(const tl::Launch& launch, int workers) {
  const Division division = divide(launch, workers);
  return division.queues * sizeof(Queue) +
         divide_up(division.words, kAlignment / sizeof(uint64_t)) * kAlignment;
}

Progress::Progress(const tl::Launch& launch, int workers, char* memory) : count_(launch.count) {
  const auto [batch_size, batches, queues, words] = divide(launch, workers);
  batch_size_ = batch_size;
  unfinished_.store(batches, std::memory_order_relaxed);
  queues_ = std::span(reinterpret_cast<Queue*>(memory), queues);
  for (tl::index i = 0; i < queues; ++i) {
    new (&queues_[i]) Queue{.next = i * batches / queues, .end = (i + 1) * batches / queues};
  }
  finished_batches_ = reinterpret_cast<std::atomic<uint64_t>*>(memory + queues_.size_bytes());
  std::uninitialized_value_construct_n(finished_batches_, words);
}

tl::Range Progress::tasks(tl::index batch) const {
  const tl::index first = batch * batch_size_;
  return {first, first + std::min(batch_size_, count_ - first)};
}

void Progress::finish(tl::index batch) {
  finished_batches_[batch / kWordBits] |= uint64_t{1} << batch % kWordBits;
  --unfinished_;
}

bool Progress::finished(tl::Range tasks) const {
  tasks = {std::max<tl::index>(tasks.first, 0), std::min(tasks.last, count_)};
  if (tasks.first >= tasks.last) return true;
  const tl::index low = tasks.first / batch_size_;
  const tl::index high = (tasks.last - 1) / batch_size_;
  for (tl::index word = high / kWordBits; word >= low / kWordBits; --word) {
    uint64_t wanted = kAllBits;
    if (word == low / kWordBits) wanted &= kAllBits << low % kWordBits;
    if (word == high / kWordBits) wanted &= kAllBits >> (kWordBits - 1 - high % kWordBits);
    if ((finished_batches_[word] & wanted) != wanted) return false;
  }
  return true;
}

}  // namespace tilewright::runtime
