// Whether strided arrays share memory.
#pragma once

#include <algorithm>
#include <memory_resource>
#include <vector>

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

// The addresses from an array's first byte to just past its last.
struct Footprint {
  explicit Footprint(const ArrayRef& array);

  uintptr_t begin = 0;
  uintptr_t end = 0;
};

// Numbered arrays, among which it quickly finds the few that another could overlap.
class Footprints {
 public:
  explicit Footprints(std::pmr::memory_resource* memory = std::pmr::get_default_resource())
      : entries_(memory) {}

  void add(const ArrayRef& array, int number) { entries_.push_back({Footprint(array), number}); }
  // After the last `add`.
  void sort();

  [[nodiscard]] bool empty() const { return entries_.empty(); }

  template <class Visit>
  void for_each_near(const ArrayRef& array, const Visit& visit) const {
    if (empty()) return;
    const Footprint own(array);
    auto entry =
        std::ranges::partition_point(entries_, [&](const Entry& x) { return x.place.begin < own.end; });
    while (entry != entries_.begin()) {
      if ((--entry)->reach <= own.begin) break;
      if (entry->place.end > own.begin) visit(entry->number);
    }
  }

 private:
  struct Entry {
    Footprint place;
    int number;
    uintptr_t reach = 0;  // the greatest end so far
  };

  std::pmr::vector<Entry> entries_;  // by their beginnings
};

}  // namespace tilewright::runtime
