#pragma once

#include "ir/target.h"
#include "passes/tiling/mask.h"

namespace tilewright::passes {

struct Tiling {
  std::vector<ir::Op> ops;    // a Launch, after whatever it needs set up
  std::string_view obstacle;  // or else why there is none
};

// What every schedule of a group has in common.
struct GroupFacts {
  explicit GroupFacts(const Group& group) : classes(group), masks(find_masks(group)) {}

  AxisClasses classes;
  Masks masks;
};

// The Tile IR of one group under one schedule. `function` only numbers the new symbols and tiles.
//
// It works by demand. A tile of a Store needs a window of each tensor that it reads; that window of a
// producer needs windows of its own operands, and so on back to memory. Nothing here knows more of an
// operation than its axes and how its operands are indexed by them.
Tiling tile_group(ir::Function& function, const Group& group, const GroupFacts& facts,
                  const Schedule& schedule, const Target& target);

}  // namespace tilewright::passes
