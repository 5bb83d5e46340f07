// The choices that tuning can take over from the cost model. They are stored in tuning records, so they name
// things by position and never by id, and one that no longer fits is ignored.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tilewright::passes {

// A schedule, in the terms of tiling/space.h. For a recurrence, only its one block size.
struct Setting {
  std::vector<int64_t> blocks;  // for each knob
  std::vector<int> parallel;    // the axes of the first Store whose blocks are tasks
  std::vector<int> order;       // all of its axes, the outermost first; none for their own order
  std::vector<std::string> forms;
  int split = -1;
  int tasks_per_worker = 0;
};

// The key spells out the operations and extents of the group or recurrence.
using Settings = std::map<std::string, Setting>;

std::string print(const Settings& settings);

// Another setting that is worth timing.
struct Proposal {
  std::string key;
  Setting setting;
  Setting present;
  double ratio = 1;      // its predicted time over that of the present one
  bool distant = false;  // found by a search from scratch, not by a step from the present one
};

}  // namespace tilewright::passes
