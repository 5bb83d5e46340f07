// All that the compiler decided for a kernel, for explanations and profiles.
#pragma once

#include "jit/code.h"
#include "passes/options.h"

namespace tilewright::tools {

struct SourcedText {
  std::string text;
  std::vector<std::vector<ir::Location>> locations;  // for each line, the user's lines that it came from
};

// A launch, by its number. Stage 0 is the code outside all launches.
struct Stage {
  std::string name;
  ir::Location location;
  std::vector<int> groups;
  int parent = -1;
  int graph = -1;
  std::vector<std::pair<int, bool>> waits;  // for an earlier stage, and whether for all of its tasks
};

struct Plan {
  explicit Plan(const jit::Code& compiled);

  Target target;
  bool tuned;  // whether a record applies
  std::vector<passes::GroupNote> groups;
  ir::Function lowered;
  std::vector<Stage> stages;
  SourcedText tensor_ir;
  SourcedText tile_ir;
  SourcedText code;
};

}  // namespace tilewright::tools
