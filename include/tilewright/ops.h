// The operations of the language, beside Tensor's operators. They have NumPy's names and meaning, except as
// docs/cpp.md says, and throw CompileError when misused. At least one operand must come from a Builder.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "tilewright/tensor.h"

namespace tilewright {

// One axis, several, or by default all. Negative axes count from the end.
struct Axes {
  Axes() = default;
  Axes(int axis) : list(std::in_place, 1, axis) {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}

  std::optional<std::vector<int>> list;
};

// ---- Elementwise.

// exp(x), maximum(a, b), sigmoid(x) and the rest: functions.def lists and describes them.
#define TW_PARAMETERS_1 const Tensor& x
#define TW_PARAMETERS_2 const Tensor &a, const Tensor &b
#define TW_FUNCTION(name, arity, ...) Tensor name(TW_PARAMETERS_##arity);
#include "tilewright/functions.def"
#undef TW_PARAMETERS_1
#undef TW_PARAMETERS_2

Tensor floor_divide(const Tensor& a, const Tensor& b);
Tensor power(const Tensor& base, const Tensor& exponent);
Tensor clip(const Tensor& x, const std::optional<Tensor>& low, const std::optional<Tensor>& high);
Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);
Tensor gelu(const Tensor& x, std::string_view approximate = "none");  // or "tanh"
// The same bytes as another type, little-endian, with more or fewer items along the last axis.
Tensor reinterpret(const Tensor& x, DType dtype);
Tensor bitcast(const Tensor& x, DType dtype);  // between types of one size
Tensor copy(const Tensor& x);

// ---- Reductions and scans. An item where `where` is false is absent, whatever it holds.

struct ReduceOptions {
  Axes axis = Axes();
  bool keepdims = false;
  std::optional<Tensor> where = std::nullopt;
};

Tensor sum(const Tensor& x, const ReduceOptions& options = {});
Tensor mean(const Tensor& x, const ReduceOptions& options = {});
Tensor prod(const Tensor& x, const ReduceOptions& options = {});
// NumPy's var and std. The squared deviations are divided by their count less `ddof`.
Tensor variance(const Tensor& x, const ReduceOptions& options = {}, double ddof = 0);
Tensor standard_deviation(const Tensor& x, const ReduceOptions& options = {}, double ddof = 0);
Tensor logsumexp(const Tensor& x, const ReduceOptions& options = {});
// No items are an error, unless `where` is given: then the result is the lowest or highest value, or index
// -1.
Tensor max(const Tensor& x, const ReduceOptions& options = {});
Tensor min(const Tensor& x, const ReduceOptions& options = {});
Tensor argmax(const Tensor& x, const ReduceOptions& options = {});  // over one axis or all
Tensor argmin(const Tensor& x, const ReduceOptions& options = {});

Tensor softmax(const Tensor& x, const Axes& axis = -1, const std::optional<Tensor>& where = std::nullopt);
Tensor log_softmax(const Tensor& x, const Axes& axis = -1, const std::optional<Tensor>& where = std::nullopt);
Tensor cumsum(const Tensor& x, std::optional<int> axis = std::nullopt);
Tensor cumprod(const Tensor& x, std::optional<int> axis = std::nullopt);
Tensor cummax(const Tensor& x, std::optional<int> axis = std::nullopt);
Tensor cummin(const Tensor& x, std::optional<int> axis = std::nullopt);

// ---- Selection. Ties keep their order, and NaN comes last.

struct TopKOptions {
  int axis = -1;
  bool sorted = true;
  std::optional<Tensor> where = std::nullopt;
  bool largest = true;
};

struct TopKResult {
  Tensor values;
  Tensor indices;
};

TopKResult topk(const Tensor& x, int64_t k, const TopKOptions& options = {});
// With no axis, of the flattened tensor.
Tensor sort(const Tensor& x, std::optional<int> axis = -1, bool descending = false);
Tensor argsort(const Tensor& x, std::optional<int> axis = -1, bool descending = false);

// ---- Gathers and scatters. An index outside [0, n) ends the call with an IndexError. With no axis, of the
// flattened tensor.

// With a `fill`, which is a scalar, the index -1 gives that and reads nothing.
Tensor take(const Tensor& x, const Tensor& indices, std::optional<int> axis = 0,
            const std::optional<Tensor>& fill = std::nullopt);
Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::optional<int> axis = -1);
// Writes what `take` would read, but skips the index -1.
void put(const Tensor& target, const Tensor& indices, const Tensor& values, int axis = 0);
// `target[subscripts] += values`, where an element that is named twice gets both, in order.
void add_at(const Tensor& target, const std::vector<Subscript>& subscripts, const Tensor& values);
// How often each of 0 to length - 1 occurs in a vector, as int32; or the sums of their weights.
Tensor bincount(const Tensor& x, const Index& length, const std::optional<Tensor>& weights = std::nullopt);
// Where each value would go in an ascending vector: before its equals, or with "right" after them. Each row
// of a batch of vectors is searched for the same row of values.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, std::string_view side = "left");

// ---- Contractions.

Tensor matmul(const Tensor& a, const Tensor& b);
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

// ---- Views. Those of reshape and broadcast_to are read-only.

Tensor transpose(const Tensor& x, const Axes& axes = Axes());
Tensor swapaxes(const Tensor& x, int first, int second);
Tensor squeeze(const Tensor& x, const Axes& axis = Axes());
Tensor expand_dims(const Tensor& x, const Axes& axis);
std::vector<Tensor> split(const Tensor& x, int64_t sections, int axis = 0);
std::vector<Tensor> split(const Tensor& x, const std::vector<Index>& cuts, int axis = 0);
Tensor reshape(const Tensor& x, const Shape& shape);  // one size may be -1
Tensor broadcast_to(const Tensor& x, const Shape& shape);
// `axis` becomes the number of a window, and a new last axis the position in it: item `k` of window `i` is
// x's item `i * step + k * dilation`. Read-only.
Tensor sliding_window_view(const Tensor& x, const Index& size, int axis, int64_t step = 1,
                           int64_t dilation = 1);

// ---- New tensors from others. With no axis, the operands are flattened.

Tensor concatenate(const std::vector<Tensor>& parts, std::optional<int> axis = 0);
Tensor stack(const std::vector<Tensor>& parts, int axis = 0);
Tensor repeat(const Tensor& x, const Index& count, std::optional<int> axis = std::nullopt);
Tensor roll(const Tensor& x, const Index& shift, std::optional<int> axis = std::nullopt);
Tensor tril(const Tensor& x, const Index& k = 0);
Tensor triu(const Tensor& x, const Index& k = 0);
Tensor zeros_like(const Tensor& x, std::optional<DType> dtype = std::nullopt);
Tensor ones_like(const Tensor& x, std::optional<DType> dtype = std::nullopt);
Tensor full_like(const Tensor& x, const Tensor& value, std::optional<DType> dtype = std::nullopt);

// How many items to add at each end of one axis and, if they are constants, their values.
struct Padding {
  Index before = 0;
  Index after = 0;
  Tensor value_before = 0;
  Tensor value_after = 0;
};

// Takes a Padding for each axis. The other modes are "edge", "reflect", "symmetric" and "wrap".
Tensor pad(const Tensor& x, const std::vector<Padding>& axes, std::string_view mode = "constant");

// ---- Random numbers. The item at row-major position i is made from number `offset + i` of the seed's
// stream.

// Integers, or tensors of them that broadcast to the result.
struct RandomStream {
  Tensor seed;
  Tensor offset = 0;
};

Tensor random_bits(const RandomStream& stream, const Shape& shape);  // int64
Tensor random_uniform(const RandomStream& stream, const Shape& shape,
                      DType dtype = DType::Float32);  // [0, 1)
Tensor random_normal(const RandomStream& stream, const Shape& shape, DType dtype = DType::Float32);
// int64 in [low, high), which holds at most 2^32 values.
Tensor random_integers(const RandomStream& stream, const Shape& shape, const Index& low, const Index& high);

}  // namespace tilewright
