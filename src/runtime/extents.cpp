#include <algorithm>

#include "support/support.h"
#include "tilewright/array.h"

namespace tilewright {

Extents::Extents(std::span<const int64_t> values) {
  for (const int64_t value : values) push_back(value);
}

void Extents::refuse() { throw ValueError(text("a tensor may have at most ", kCapacity, " axes")); }

}  // namespace tilewright
