// The calls of a profile, with what is needed to name their tasks and weigh their work.
#pragma once

#include <mutex>

#include "jit/call.h"
#include "runtime/trace.h"
#include "tools/work.h"

namespace tilewright::tools {

struct TracedCall {
  std::shared_ptr<Plan> plan;
  std::shared_ptr<Estimate> estimate;
  int64_t caller = 0;  // the system's id of the thread
  int threads = 0;
  int64_t start = 0;
  int64_t end = 0;
  std::vector<runtime::TracedGraph> graphs;
};

// Safe from any number of threads.
class Recording {
 public:
  explicit Recording(int64_t most_tasks) : room_(most_tasks) {}

  // A call that fails is recorded as far as it went.
  void run(const jit::Call& call, const std::shared_ptr<const jit::Code>& code,
           runtime::Instruments instruments);

  // The calls so far, and how many were left out for lack of room.
  std::pair<std::vector<TracedCall>, int64_t> take();

 private:
  struct Known {
    std::shared_ptr<Plan> plan;
    std::map<std::vector<int64_t>, std::shared_ptr<Estimate>> estimates;  // by thread count and integers
  };

  TracedCall prepare(const jit::Call& call, const std::shared_ptr<const jit::Code>& code);

  std::mutex mutex_;
  std::atomic<int64_t> room_;
  int64_t left_out_ = 0;
  std::map<std::shared_ptr<const jit::Code>, Known> known_;
  std::vector<TracedCall> calls_;
};

}  // namespace tilewright::tools
