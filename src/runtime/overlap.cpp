#include "runtime/overlap.h"

#include <numeric>

#include "support/support.h"

namespace tilewright::runtime {
namespace {

// Any multiple of `size`, from 0 times to `most` times.
struct Step {
  int64_t size = 0;
  int64_t most = 0;
};

// Decides whether a sum of one multiple of each step can fall within an interval.
class Search {
 public:
  void add(int64_t size, int64_t most) {
    if (size == 0 || most == 0) return;
    int i = count_++;
    for (; i > 0 && steps_[i - 1].size > size; --i) steps_[i] = steps_[i - 1];
    steps_[i] = {size, most};
  }

  Overlap reaches(int64_t low, int64_t high) {
    merge();
    for (int i = 0; i < count_; ++i) {
      reach_[i + 1] = reach_[i] + steps_[i].size * steps_[i].most;
      divisor_[i + 1] = std::gcd(divisor_[i], steps_[i].size);
    }
    return search(count_, low, high);
  }

 private:
  static constexpr int kMaxSteps = 2 * Extents::kCapacity;

  // A step joins the smaller one before it if together they leave no gap, as equal or contiguous strides do.
  void merge() {
    int kept = 0;
    for (int i = 1; i < count_; ++i) {
      Step& last = steps_[kept];
      const int64_t ratio = steps_[i].size / last.size;
      if (steps_[i].size % last.size == 0 && ratio <= last.most + 1) {
        last.most += ratio * steps_[i].most;
      } else {
        steps_[++kept] = steps_[i];
      }
    }
    count_ = std::min(count_, kept + 1);
  }

  // The fewest of the largest step that need be tried.
  [[nodiscard]] int64_t fewest(int count, int64_t low, int64_t greatest) const {
    const int64_t size = steps_[count - 1].size;
    const auto leaving = [&](int64_t reach) { return ceil_div(std::max<int64_t>(low - reach, 0), size); };
    if (count == 1) return leaving(0);
    // Enough of the next step can be traded for more of this one, so some answer has few of the next, or
    // nearly the most of this.
    const Step& next = steps_[count - 2];
    const int64_t common = std::gcd(size, next.size);
    const int64_t few = std::min(next.most, size / common - 1);
    const int64_t traded =
        std::min(leaving(reach_[count - 2] + few * next.size), greatest - next.size / common + 1);
    return std::max(leaving(reach_[count - 1]), traded);
  }

  // With the `count` smallest steps.
  Overlap search(int count, int64_t low, int64_t high) {
    low = std::max<int64_t>(low, 0);
    high = std::min(high, reach_[count]);
    if (low > high) return Overlap::No;
    if (count == 0) return Overlap::Yes;
    if (round_up(low, divisor_[count]) > high) return Overlap::No;

    const auto [size, most] = steps_[count - 1];
    const int64_t greatest = std::min(most, high / size);
    const int64_t least = fewest(count, low, greatest);
    for (int64_t times = greatest; times >= least; --times) {
      if (--budget_ < 0) return Overlap::Unknown;
      const Overlap found = search(count - 1, low - times * size, high - times * size);
      if (found != Overlap::No) return found;
    }
    return Overlap::No;
  }

  std::array<Step, kMaxSteps> steps_;  // ascending
  int count_ = 0;
  // Of the first i steps: their largest sum, and what divides every sum.
  std::array<int64_t, kMaxSteps + 1> reach_{};
  std::array<int64_t, kMaxSteps + 1> divisor_{};
  int budget_ = 200'000;  // a millisecond or two
};

// The offsets in bytes of an array's lowest and highest elements.
struct Extent {
  int64_t low;
  int64_t high;
};

Extent extent(const ArrayRef& array, const Extents& strides) {
  Extent result{0, 0};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    (strides[axis] < 0 ? result.low : result.high) +=
        (array.shape[axis] - 1) * strides[axis] * item_size(array.dtype);
  }
  return result;
}

void add_steps(Search& search, const ArrayRef& array, const Extents& strides) {
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (array.shape[axis] > 1)
      search.add(std::abs(strides[axis]) * item_size(array.dtype), array.shape[axis] - 1);
  }
}

}  // namespace

Extents strides_of(const ArrayRef& array) {
  if (!array.strides.empty()) return array.strides;
  std::array<int64_t, Extents::kCapacity> strides{};
  int64_t stride = 1;
  for (int axis = length(array.shape) - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= array.shape[axis];
  }
  return std::span<const int64_t>(strides.data(), array.shape.size());
}

Overlap overlap(const ArrayRef& a, const ArrayRef& b) {
  if (contains(a.shape, 0) || contains(b.shape, 0)) return Overlap::No;
  const Extents a_strides = strides_of(a);
  const Extents b_strides = strides_of(b);
  const Extent a_extent = extent(a, a_strides);
  const Extent b_extent = extent(b, b_strides);
  const auto distance =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(b.data) - reinterpret_cast<uintptr_t>(a.data));
  if (distance >= a_extent.high + item_size(a.dtype) - b_extent.low) return Overlap::No;
  if (distance <= a_extent.low - item_size(b.dtype) - b_extent.high) return Overlap::No;

  // Steps up from a's lowest element and down from b's highest must close the gap, to within an element.
  Search search;
  add_steps(search, a, a_strides);
  add_steps(search, b, b_strides);
  const int64_t gap = distance + b_extent.high - a_extent.low;
  return search.reaches(gap - item_size(a.dtype) + 1, gap + item_size(b.dtype) - 1);
}

Footprint::Footprint(const ArrayRef& array) {
  if (contains(array.shape, 0)) return;
  const auto [low, high] = extent(array, strides_of(array));
  begin = reinterpret_cast<uintptr_t>(array.data) + low;
  end = reinterpret_cast<uintptr_t>(array.data) + high + item_size(array.dtype);
}

void Footprints::sort() {
  std::ranges::sort(entries_, {}, [](const Entry& entry) { return entry.place.begin; });
  uintptr_t reach = 0;
  for (Entry& entry : entries_) entry.reach = reach = std::max(reach, entry.place.end);
}

Overlap overlap_with_itself(const ArrayRef& array) {
  if (contains(array.shape, 0)) return Overlap::No;
  const Extents strides = strides_of(array);
  const auto step = [&](int axis) { return array.shape[axis] > 1 ? std::abs(strides[axis]) : 0; };
  // Of the axes along which two points that coincide differ, take the one with the longest stride. They
  // differ there by 1 or more, and along each shorter axis by anything from -most to most.
  for (int axis = 0; axis < length(strides); ++axis) {
    if (array.shape[axis] == 1) continue;
    const auto shorter = [&](int other) {
      return std::pair(step(other), other) < std::pair(step(axis), axis);
    };
    int64_t target = -step(axis);
    for (int other = 0; other < length(strides); ++other) {
      if (shorter(other)) target += step(other) * (array.shape[other] - 1);
    }
    if (target < 0) continue;

    Search search;
    search.add(step(axis), array.shape[axis] - 2);
    for (int other = 0; other < length(strides); ++other) {
      if (shorter(other)) search.add(step(other), 2 * (array.shape[other] - 1));
    }
    if (const Overlap found = search.reaches(target, target); found != Overlap::No) return found;
  }
  return Overlap::No;
}

}  // namespace tilewright::runtime
