// Keeps workspace from growing with the tokens. Groups that pass tensors to each other row by row run in a
// loop over bands of those rows, and the workspace between them holds one band.
#pragma once

#include "passes/tiling/versions.h"

namespace tilewright::passes {

// After fusion, a region is a list of steps: each is a group or a non-primitive operation.
struct Step {
  const ir::Op* op = nullptr;  // null for a group
  Group group;
  std::vector<Version> versions;
  std::vector<ir::Value> workspaces;  // the workspace that the group fills
};

struct BandLoop {
  std::vector<int> steps;  // ascending; they all run at the position of the last
  Index extent;            // the rows of all bands
  Band band;
};

// The symbols of each band are new ones of `function`, and not yet defined.
std::vector<BandLoop> plan_bands(ir::Function& function, std::span<const Step> steps, const CostModel& model);

// Shrinks the band's buffers, and gives its Loop, whose region only defines the band's symbols.
ir::Op open_band(ir::Function& function, const BandLoop& loop);

}  // namespace tilewright::passes
