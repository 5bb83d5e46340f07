// Bounds inference: which box of a tensor a tile of its reader needs.
#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// [origin, origin + extent) along one axis, with 0 < extent <= capacity. Only the whole of an axis that is
// sorted or scanned, or of an online softmax's values, can be empty or have a capacity that is not a
// constant.
struct Span {
  Index origin;
  Index extent;
  Index capacity;
  friend bool operator==(const Span&, const Span&) = default;
};
using Window = std::vector<Span>;

inline Span whole(const Index& size) { return {0, size, size}; }

// A span of [0, size) that holds every value of `at` as the axes of a tile run. Nothing if no constant
// capacity does.
std::optional<Span> span_of(const Index& at, const Index& size, std::span<const ir::Axis> axes);

// A symbol and the least and greatest values that it takes, which may depend on the symbols before it in a
// list.
struct SymbolRange {
  Index symbol;
  Index low;
  Index high;
};

// Bounds on `index` that are free of those symbols, if they can be found.
std::optional<Index> greatest(const Index& index, std::span<const SymbolRange> ranges);
std::optional<Index> least(const Index& index, std::span<const SymbolRange> ranges);

}  // namespace tilewright::passes
