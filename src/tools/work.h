// How much a planned kernel does in one call, found without running it.
#pragma once

#include "runtime/binding.h"
#include "tools/plan.h"

namespace tilewright::tools {

// What one stage does itself. Work that is repeated counts, and tiles that are skipped do not.
struct Work {
  bool known = true;  // false if it depends on data that the kernel computes; the figures are then too low
  bool may_skip = false;  // tiles count that a mask may exclude; the figures are then too high
  double tasks = 0;
  std::map<std::string, double> products;  // two operations to a multiply-add, by the operands' type
  double arithmetic = 0;
  double bytes = 0;  // read or written in arguments, results and workspace, and no more than each one's size
  int64_t scratch = 0;
};

struct Estimate {
  std::vector<Work> stages;
  int64_t workspace = 0;
  bool workspace_known = true;
  std::map<int, int64_t> sizes;  // the largest value that was seen of each symbol, by id
  bool reads_data = false;       // whether it follows from more than the call's sizes
};

// Walks the Tile IR's control flow, and samples its long loops. Sizes that are read from arguments, such as a
// batch's lengths, have their real values.
Estimate estimate_work(const Plan& plan, const runtime::Binding& call);

}  // namespace tilewright::tools
