#include "passes/settings.h"

#include "support/support.h"

namespace tilewright::passes {

std::string print(const Settings& settings) {
  return join(settings, "", [](const auto& entry) {
    const auto& [blocks, parallel, order, forms, split, tasks_per_worker] = entry.second;
    return text(entry.first, ": blocks ", join(blocks), " parallel ", join(parallel), " order ", join(order),
                " forms ", join(forms), " split ", split, " ", tasks_per_worker, "\n");
  });
}

}  // namespace tilewright::passes
