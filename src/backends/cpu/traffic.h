// Prefetches for tasks that make several passes over a tile or read scattered rows, and non-temporal stores
// for results that would only flush the caches. Neither changes a value.
#pragma once

#include "ir/effects.h"

namespace tilewright::cpu {

struct Traffic {
  // What each pass prefetches as it goes, in its own axes.
  std::map<const ir::Op*, std::vector<ir::Element>> ahead;
  // Stores that may bypass the caches, and the size in bytes of each one's buffer, which decides at run time.
  std::map<const ir::Op*, Index> streamed;
};

// From this size a result would not stay in the last-level cache anyway.
inline constexpr int64_t kStreamedBytes = 32 << 20;

// `unread` are the buffers that the kernel only writes.
Traffic plan_traffic(const ir::Op& launch, const ir::Values& unread);

}  // namespace tilewright::cpu
