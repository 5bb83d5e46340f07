#pragma once

#include "passes/tiling/form.h"
#include "passes/tiling/reduction_loop.h"

namespace tilewright::passes {

// Lowers an ExpContract over one tile to simpler operations, and returns its three results. The last two have
// the first `leading` axes. They are merged with `before`, the results of earlier blocks, if there are any.
State place_exp_contract(TaskBuilder& task, const ir::Op& op, int leading, const Form& form,
                         const State& before);

}  // namespace tilewright::passes
