// The values that a kernel is written with.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tilewright/dtype.h"
#include "tilewright/index.h"

namespace tilewright {

using Shape = std::vector<Index>;

// NumPy's `start:stop:step`, `None` and `...`.
struct Slice {
  std::optional<Index> start = std::nullopt;
  std::optional<Index> stop = std::nullopt;
  int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
struct IndexTensor;
using Subscript = std::variant<Index, Slice, NewAxis, Ellipsis, IndexTensor>;

// A tensor in a kernel that is being built. It has a type and a shape, but no data yet. Like a NumPy array it
// is a reference: copies and views share their elements.
class Tensor {
 public:
  // Numbers are weak scalars: they take the type of the tensor that they meet.
  template <std::integral T>
  Tensor(T value) : Tensor(Index(static_cast<int64_t>(value)), std::same_as<T, bool>) {}
  Tensor(double value);
  Tensor(const Index& value) : Tensor(value, false) {}

  Tensor(const Tensor&) = default;
  // Rebinds a variable. To write elements, use `assign`.
  Tensor& operator=(const Tensor&) & = default;

  // Of a weak scalar: the type that it has on its own, bool, int64 or float32.
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] int rank() const;

  // What messages and generated code call it; maybe empty.
  [[nodiscard]] const std::string& name() const;
  void set_name(std::string name) const;

  // Basic indexing, which gives a writable view. As in NumPy, a number for every axis gives a copy instead,
  // and so does an integer tensor among the subscripts, which gathers.
  Tensor operator[](const std::vector<Subscript>& subscripts) const;
  [[nodiscard]] Tensor T() const;
  [[nodiscard]] Tensor astype(DType dtype) const;

  friend Tensor operator+(const Tensor& a, const Tensor& b);
  friend Tensor operator-(const Tensor& a, const Tensor& b);
  friend Tensor operator*(const Tensor& a, const Tensor& b);
  friend Tensor operator/(const Tensor& a, const Tensor& b);  // true division
  friend Tensor operator%(const Tensor& a, const Tensor& b);  // takes the sign of b
  friend Tensor operator&(const Tensor& a, const Tensor& b);
  friend Tensor operator|(const Tensor& a, const Tensor& b);
  friend Tensor operator^(const Tensor& a, const Tensor& b);
  friend Tensor operator<<(const Tensor& a, const Tensor& b);
  friend Tensor operator>>(const Tensor& a, const Tensor& b);
  friend Tensor operator==(const Tensor& a, const Tensor& b);
  friend Tensor operator!=(const Tensor& a, const Tensor& b);
  friend Tensor operator<(const Tensor& a, const Tensor& b);
  friend Tensor operator<=(const Tensor& a, const Tensor& b);
  friend Tensor operator>(const Tensor& a, const Tensor& b);
  friend Tensor operator>=(const Tensor& a, const Tensor& b);
  friend Tensor operator-(const Tensor& x);
  friend Tensor operator~(const Tensor& x);

  // These write in place; see `update`.
  Tensor& operator+=(const Tensor& other) &;
  Tensor& operator-=(const Tensor& other) &;
  Tensor& operator*=(const Tensor& other) &;
  Tensor& operator/=(const Tensor& other) &;

  struct Access;  // for the library's own use

 private:
  struct State;
  Tensor(const Index& value, bool is_bool);
  explicit Tensor(std::shared_ptr<State> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<State> handle_;
};

// An integer tensor as a subscript, as in `x[{rows, Slice{}}]`. One of rank 0 is like an Index.
struct IndexTensor {
  IndexTensor(const Tensor& tensor) : tensor(tensor) {}

  Tensor tensor;
};

// `target[subscripts] = value`. The value is broadcast, and converted as by `astype`. Where integer tensors
// name an element twice, the last value wins.
void assign(const Tensor& target, const std::vector<Subscript>& subscripts, const Tensor& value);

// The second half of an in-place operator: `x = update(x, power(x, 2))` is `x **= 2`. It keeps the type, and
// gives `target`. A scalar is never changed: for one it gives a new scalar.
[[nodiscard]] Tensor update(const Tensor& target, const Tensor& result);

}  // namespace tilewright
