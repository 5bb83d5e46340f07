#pragma once

#include "passes/tiling/reduction_loop.h"
#include "passes/tiling/form.h"

namespace tilewright::passes {

// Places an ExpContract over one tile as simpler operations, and gives its three results. The last two have
// the first `leading` axes. They take in the results `before`, of the earlier blocks, if there are any.
State place_exp_contract(TaskBuilder& task, const ir::Op& op, int leading, const Form& form,
                         const State& before);

}  // namespace tilewright::passes
