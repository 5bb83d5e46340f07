// How work and memory grow with the run-time sizes. The cost model prices a few typical sizes, at which a
// quadratic plan can look better than a linear one.
#pragma once

#include "passes/tiling/group.h"

namespace tilewright::passes {

// Powers of growth. Each entry is for one direction: a set of sizes that grow together while the others stay.
using Degrees = std::array<int, 15>;

// How the work of a group's operations grows as they are written, which is a lower bound for any schedule.
class WorkLimit {
 public:
  explicit WorkLimit(const Group& group);

  // By how many degrees, over all directions, this Tile IR exceeds that bound because it repeats work.
  [[nodiscard]] int excess(std::span<const ir::Op> ops) const;

 private:
  std::map<int, Degrees> sizes_;  // by the id of a symbol
  Degrees limit_{};
};

// A function's arguments and results.
class Given {
 public:
  explicit Given(const ir::Function& function);

  // Whether `tensor` grows faster than each of them, as one of queries times keys does.
  [[nodiscard]] bool is_outgrown_by(const ir::Array& tensor) const;

 private:
  std::set<int> integers_;
  std::set<ir::Shape, ir::IndexLess> shapes_;
};

}  // namespace tilewright::passes
