// Whether strided arrays share memory.
#pragma once

#include "tilewright/array.h"

namespace tilewright::runtime {

// The question is a subset sum, so the search is bounded. Views that slicing makes are settled in a few
// steps.
enum class Overlap : uint8_t { No, Yes, Unknown };

// The array's own strides, or row-major ones if it gives none. Its shape must be within the limit.
Extents strides_of(const ArrayRef& array);

// Each array's strides must span at most kMaxElements elements.
Overlap overlap(const ArrayRef& a, const ArrayRef& b);
Overlap overlap_with_itself(const ArrayRef& array);

}  // namespace tilewright::runtime
