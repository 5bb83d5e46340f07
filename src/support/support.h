// Small tools that every layer of the compiler uses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <sstream>
#include <string>
#include <string_view>

#include "tilewright/error.h"

namespace tilewright {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  ((out << parts), ...);
  return std::move(out).str();
}

template <class Range, class Format>
std::string join(const Range& items, std::string_view separator, Format format) {
  std::string out;
  bool first = true;
  for (const auto& item : items) {
    if (!first) out += separator;
    out += format(item);
    first = false;
  }
  return out;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return text(item); });
}

template <class... Parts>
[[noreturn]] void internal_error(const Parts&... parts) {
  throw InternalError(text("a bug in Tilewright, please report it: ", parts...));
}

// States an invariant of the compiler. Users' mistakes are never checked with this.
template <class... Parts>
void expect(bool holds, const Parts&... parts) {
  if (!holds) internal_error(parts...);
}

template <class Range, class Item>
bool contains(const Range& items, const Item& item) {
  return std::find(std::begin(items), std::end(items), item) != std::end(items);
}

template <class Range>
int length(const Range& items) {
  return static_cast<int>(std::size(items));
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Lambdas as the cases of a std::visit.
template <class... Cases>
struct Match : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Match(Cases...) -> Match<Cases...>;

}  // namespace tilewright
