// Symbolic integers: sizes that are known when a kernel is built, or only when it is called.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace tilewright {

// A 64-bit integer expression, kept in a simplified form. A cheap, immutable value.
class Index {
 public:
  Index(int64_t value = 0) : offset_(value) {}  // NOLINT(google-explicit-constructor): a number is an Index

  template <std::floating_point T>
  Index(T) = delete;  // it would be truncated

  // Its value, if that is the same in every call.
  [[nodiscard]] std::optional<int64_t> constant() const {
    return terms_ ? std::nullopt : std::optional(offset_);
  }

  struct Access;  // for the library's own use

 private:
  struct Terms;
  int64_t offset_;
  std::shared_ptr<const Terms> terms_;
};

Index operator+(const Index& a, const Index& b);
Index operator-(const Index& a, const Index& b);
Index operator-(const Index& a);
Index operator*(const Index& a, const Index& b);
// Python's // and %. A zero divisor gives 0.
Index floor_div(const Index& a, const Index& b);
Index floor_mod(const Index& a, const Index& b);
Index min(const Index& a, const Index& b);
Index max(const Index& a, const Index& b);

// Whether the two are the same expression. Different expressions may still be equal in a call.
bool operator==(const Index& a, const Index& b);

std::string to_string(const Index& index);

}  // namespace tilewright
