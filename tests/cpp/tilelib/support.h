// What tilelib's tests share: arrays between no-access pages, interesting values, and comparison.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <type_traits>
#include <vector>

#include "tilelib.h"

namespace tl::test {

// The widths that generated loops use: without and with a 64-bit type.
inline constexpr int kWide = target::kVectorBytes / 4;
inline constexpr int kNarrow = target::kVectorBytes / 8;
template <class T>
inline constexpr int kWidth = sizeof(T) == 8 ? kNarrow : kWide;

enum class Against { kEnd, kStart };

// Bytes that touch a no-access page at one end, and hold garbage at first.
class GuardedBytes {
 public:
  [[gnu::noinline]] GuardedBytes(index bytes, Against side) {
    const index page = sysconf(_SC_PAGESIZE);
    const index usable = (bytes + page - 1) / page * page;
    mapped_ = usable + 2 * page;
    base_ = static_cast<char*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(base_ + page, usable, PROT_READ | PROT_WRITE);
    std::memset(base_ + page, 0xff, usable);
    data_ = base_ + page + (side == Against::kEnd ? usable - bytes : 0);
  }
  GuardedBytes(const GuardedBytes&) = delete;
  GuardedBytes& operator=(const GuardedBytes&) = delete;
  ~GuardedBytes() { munmap(base_, mapped_); }

  char* data() const { return data_; }

 private:
  char* base_;
  char* data_;
  index mapped_;
};

template <class T>
class Guarded {
 public:
  explicit Guarded(index size, Against side = Against::kEnd) : bytes_(size * sizeof(T), side), size_(size) {}

  T* data() const { return reinterpret_cast<T*>(bytes_.data()); }
  T* begin() const { return data(); }
  T* end() const { return data() + size_; }
  T& operator[](index i) const { return data()[i]; }

 private:
  GuardedBytes bytes_;
  index size_;
};

// A seeded whole number in [low, high].
[[gnu::noinline]] inline i64 draw(i64 low, i64 high) {
  static std::mt19937_64 generator(1);
  return std::uniform_int_distribution<i64>(low, high)(generator);
}

// Wide enough to hold every value of every type.
using Exact = long double;

// Fails, and says so, unless the two are equal and of one sign, or both NaN.
[[gnu::noinline]] inline bool check(Exact actual, Exact expected, const char* what, Exact a = 0,
                                    Exact b = 0) {
  if (std::isnan(expected) ? std::isnan(actual)
                           : actual == expected && std::signbit(actual) == std::signbit(expected)) {
    return true;
  }
  ADD_FAILURE() << what << "(" << a << ", " << b << ") is " << actual << ", not " << expected;
  return false;
}

[[gnu::noinline]] inline std::vector<Exact> special_values(bool is_float, Exact lowest, Exact highest,
                                                           Exact tiny) {
  std::vector<Exact> values{lowest, highest, lowest + 1, highest - 1, 0};
  const auto add = [&](std::initializer_list<Exact> sizes) {
    for (const Exact size : sizes) {
      for (const Exact value : {size, -size}) {
        if (is_float || (value >= lowest && value <= highest)) values.push_back(value);
      }
    }
  };
  add({1,     2,   3,   4,   7,   8,     9,     15,      16,       31,     32,         63,
       64,    127, 128, 255, 256, 32767, 32768, 8388609, 16777217, 0x1p31, 0x1p31 - 1, 0x1p60L + 0x1p36L + 1,
       0x1p63});
  if (is_float) add({0, tiny, 0.1, 0.5, 0.75, 1.5, 2.5, 8388607.5, 1e30, HUGE_VALL, NAN});
  return values;
}

// The values at which operations on a T tend to go wrong.
template <class T>
std::vector<T> special_values() {
  using Limits = std::numeric_limits<T>;
  const auto values =
      special_values(std::is_floating_point_v<T>, Limits::lowest(), Limits::max(), Limits::denorm_min());
  return {values.begin(), values.end()};
}

}  // namespace tl::test
