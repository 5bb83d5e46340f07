#include "passes/tiling/window.h"

#include <algorithm>

#include "ir/access.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// Exact, where `at` moves by a constant along each axis.
std::optional<Span> linear_span(const Index& at, std::span<const Axis> axes) {
  Span span{at, 1, 1};
  for (const Axis& axis : axes) {
    const std::optional<int64_t> step = slope(at, axis.var).value_or(axis.var).constant();
    if (!step) return std::nullopt;
    if (*step == 0) continue;
    span.origin = span.origin - (*step > 0 ? axis.var : axis.var - (axis.extent - 1)) * *step;
    span.extent = span.extent + (axis.extent - 1) * std::abs(*step);
    span.capacity = span.capacity + (capacity(axis) - 1) * std::abs(*step);
  }
  return span;
}

// By intervals, for the quotients and remainders of a reshape. Tight when the tile is aligned with them.
std::optional<Span> interval_span(const Index& at, const Index& size, std::span<const Axis> axes) {
  Index moving;
  for (const Term& term : terms(at)) {
    const Index part = from_term(term);
    if (std::ranges::any_of(axes, [&](const Axis& axis) { return depends_on(part, axis.var); }))
      moving = moving + part;
  }
  const Interval range = bounds(moving);
  if (range.low == Interval{}.low || range.high == Interval{}.high) return std::nullopt;
  const Index origin = at - moving + range.low;
  if (!provably_at_most(0, origin)) return std::nullopt;
  const int64_t count = range.high - range.low + 1;
  return Span{origin, min(count, size - origin), count};
}

}  // namespace

std::optional<Span> span_of(const Index& at, const Index& size, std::span<const Axis> axes) {
  if (has_lookup(at)) return size.constant() ? std::optional(whole(size)) : std::nullopt;
  std::optional<Span> span = linear_span(at, axes);
  if (!span) span = interval_span(at, size, axes);
  if (span && !span->capacity.constant()) span.reset();
  if (!size.constant()) return span;
  // A window that covers nearly the whole axis is widened to all of it, so that x[0::2] and x[1::2] share one
  // tile.
  const int64_t nearly_all = offset(size) - offset(size) / 4;
  return !span || offset(span->capacity) >= nearly_all ? whole(size) : span;
}

std::optional<Index> greatest(const Index& index, std::span<const SymbolRange> ranges) {
  Index bound = index;
  for (auto range = ranges.rbegin(); range != ranges.rend(); ++range) {
    if (!depends_on(bound, range->symbol)) continue;
    const std::optional<int64_t> step =
        range->low == range->high ? 0 : slope(bound, range->symbol).value_or(range->symbol).constant();
    if (!step) return std::nullopt;
    Substitution end;
    end.set(range->symbol, *step > 0 ? range->high : range->low);
    bound = end(bound);
  }
  return bound;
}

std::optional<Index> least(const Index& index, std::span<const SymbolRange> ranges) {
  const std::optional<Index> negated = greatest(-index, ranges);
  return negated ? std::optional(-*negated) : std::nullopt;
}

}  // namespace tilewright::passes
