// A reduction in a parallel loop is split for one iteration, as if that had the device to itself. Once the
// iterations share a grid, this splits it only as far as that grid leaves cores idle.
#pragma once

#include "ir/function.h"

namespace tilewright::device {

class SharedSplits {
 public:
  explicit SharedSplits(ir::Function& function) : function_(function) {}

  // Bounds the splits of each launch in `region`, and takes their workspace out of it. False if some cannot
  // be bounded, since they were fixed at compile time.
  bool bound(ir::Region& region);
  // Given what has become of one of those launches, adds to `host` its bound and its workspace.
  void place(ir::Op& launch, std::vector<ir::Op>& host, int cores) const;

 private:
  struct Split {
    Index most;
    std::vector<Index> lets;  // the symbols that say how it is split
    std::vector<ir::Value> buffers;
  };

  ir::Function& function_;
  std::map<ir::Value, Split> splits_;  // by their counters
};

}  // namespace tilewright::device
