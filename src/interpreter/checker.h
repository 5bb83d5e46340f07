// TILEWRIGHT_CHECK: shadow state that finds broken promises in Tensor IR, which compiled code cannot see.
#pragma once

#include <unordered_map>

#include "interpreter/memory.h"

namespace tilewright::interpreter {

// Watches a Memory. It throws ValueError when an element is read before it is written, or when one iteration
// of a parallel loop writes an element that another reads or writes.
class Checker {
 public:
  explicit Checker(Memory& memory);
  Checker(const Checker&) = delete;
  Checker& operator=(const Checker&) = delete;

  void begin(const ir::Op& op) { op_ = &op; }
  void allocated(const ir::Value& buffer);
  void enter_parallel(const ir::Op& loop);
  void leave_parallel() { loops_.pop_back(); }
  // The caller reads every element of a result, which `alloc` defined.
  void returned(const ir::Op& alloc);

 private:
  // The first iterations to touch an element, or -1. Iterations ascend, so if any other has, the first has.
  struct Iterations {
    int64_t reader = -1;
    int64_t writer = -1;
  };
  struct ParallelLoop {
    Index iteration;
    std::map<ir::Value, std::unordered_map<int64_t, Iterations>> shared;  // the outer buffers that it writes
  };

  void touch(const ir::Value& array, int64_t element, bool written);
  std::string describe(const ir::Value& array, int64_t element);

  Memory& memory_;
  const ir::Op* op_ = nullptr;
  std::map<ir::Value, std::vector<bool>> written_;  // of each allocated buffer
  std::vector<ParallelLoop> loops_;
};

}  // namespace tilewright::interpreter
