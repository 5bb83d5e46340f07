// What only a kernel that was exported for processors needs.
#pragma once

#include "runtime/exported.h"

namespace tilewright::runtime {

// The kernel as compiled for one target, and perhaps tuned for some sizes.
struct Variant {
  std::string_view target;
  std::vector<SizeRange> sizes;
  tl::Entry entry;
};

// What Exported::call takes to run the first of these that suits a call.
Exported::Run first_of(const std::vector<Variant>& variants);

int set_threads(int count);

}  // namespace tilewright::runtime
