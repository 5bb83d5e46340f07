#include "passes/limit_stages.h"

#include "support/support.h"

namespace tilewright::passes {

void limit_stages(const ir::Function& function) {
  constexpr int kMostStages = 1000;
  int stages = 0;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (!op.is_primitive() || ++stages <= kMostStages) return;
    throw CompileError(text("a kernel may have at most ", kMostStages,
                            " products, reductions, writes and other stages; work on whole tensors, loop "
                            "over a range, or split the kernel (",
                            op.location.file, ":", op.location.line, ")"));
  });
}

}  // namespace tilewright::passes
