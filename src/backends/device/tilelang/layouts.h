// How the points of a loop nest are dealt out among the threads, in a task that has no product. TileLang
// would choose whatever takes the fewest registers, even if threads then repeat work or read far apart.
#pragma once

#include "backends/device/placement.h"

namespace tilewright::tilelang {

// Nests of one shape are dealt out alike, so tiles that meet always agree.
class Layouts {
 public:
  explicit Layouts(const device::Placement& placement);

  // What such a loop iterates over, or nothing to leave it to TileLang.
  [[nodiscard]] std::string of(const std::vector<int64_t>& sizes) const;

 private:
  struct Uses {
    int64_t run = 0;         // the most items that a thread can move at once; 0 if no row is in global memory
    int64_t item_bytes = 4;  // of those
    bool sums_rows = false;
    bool sums_columns_of_state = false;  // of a recurrence, in registers
  };

  int64_t threads_;
  std::map<std::vector<int64_t>, Uses> uses_;
};

}  // namespace tilewright::tilelang
