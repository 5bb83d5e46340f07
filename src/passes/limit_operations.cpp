#include "passes/limit_operations.h"

#include "ir/content.h"
#include "support/support.h"

namespace tilewright::passes {

void limit_operations(const ir::Function& function) {
  constexpr size_t kMostDistinct = 1000;
  constexpr size_t kMost = 20'000;
  std::set<std::string> distinct;
  size_t operations = 0;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (!op.is_primitive()) return;
    distinct.insert(ir::Content(std::array{&op}).hash.hex());
    if (++operations <= kMost && distinct.size() <= kMostDistinct) return;
    throw CompileError(text("a kernel may have at most ",
                            operations > kMost ? text(kMost) : text(kMostDistinct, " different"),
                            " products, reductions, writes and other operations that cannot be inlined; work "
                            "on whole tensors, loop "
                            "over a range, or split the kernel (",
                            op.location.file, ":", op.location.line, ")"));
  });
}

}  // namespace tilewright::passes
