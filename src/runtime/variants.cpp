#include "runtime/variants.h"

#include "runtime/export_errors.h"
#include "runtime/processor.h"
#include "support/support.h"
#include "tilewright/threads.h"

namespace tilewright::runtime {

Exported::Run first_of(const std::vector<Variant>& variants) {
  return [&variants](const Binding& binding, std::optional<int> /*device*/) {
    for (const Variant& variant : variants) {
      if (can_run(variant.target) && binding.is_within(variant.sizes))
        return call(variant.entry, binding.data().data(), binding.integers().data());
    }
    throw UnsupportedProcessor(text("this processor cannot run the target ", variants.back().target,
                                    "; export the kernel for a lower one too"));
  };
}

int set_threads(int count) {
  return status_of([&] { set_num_threads(count); });
}

}  // namespace tilewright::runtime
