// Where a kernel starts and ends.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tilewright/kernel.h"
#include "tilewright/tensor.h"

namespace tilewright {

// One axis of an argument: `128` is static, `"t"` is dynamic, and `{"h", 64}` is static and named. A name
// ties sizes together. Dynamic sizes are read at each call.
struct Dim {
  template <std::integral T>
  Dim(T size) : size(static_cast<int64_t>(size)) {}
  Dim(const char* name) : name(name) {}
  Dim(std::string name, std::optional<int64_t> size = std::nullopt) : name(std::move(name)), size(size) {}

  std::string name;  // if empty, it ties nothing
  std::optional<int64_t> size;
};

struct SourceLocation {
  std::string file;
  int line = 0;
};

// Records the operations on its tensors, in order, until `finish`. For one thread at a time.
class Builder {
 public:
  explicit Builder(std::string name = "kernel");
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  // ---- Parameters, in the order in which a call passes them.

  // `unit_axis` must have stride 1 in every call, which makes for faster code. Other strides may be anything.
  Tensor argument(const std::string& name, DType dtype, const std::vector<Dim>& shape,
                  std::optional<int> unit_axis = -1);
  Index integer_argument(std::string name);
  Tensor float_argument(std::string name);  // a weak scalar

  // ---- Tensors from nothing.

  // A number as a weak scalar of this kernel, for an operation that has no other operand: sqrt(b.scalar(n)).
  Tensor scalar(const Tensor& number);
  Tensor empty(const Shape& shape, DType dtype = DType::Float32);  // to be written before it is read
  Tensor zeros(const Shape& shape, DType dtype = DType::Float32);
  Tensor ones(const Shape& shape, DType dtype = DType::Float32);
  Tensor full(const Shape& shape, const Tensor& value, std::optional<DType> dtype = std::nullopt);
  // Of numbers. Integer bounds may be any scalars; the step, and all three if one is a float, are constants.
  Tensor arange(const Tensor& start, const Tensor& stop, const Tensor& step = 1,
                std::optional<DType> dtype = std::nullopt);
  Tensor arange(const Tensor& stop) { return arange(0, stop); }

  // ---- Hints and diagnostics, which never change the meaning.

  void set_tile(std::string dimension, int64_t size);
  // Names the operations that follow, in profiles.
  void set_label(std::string label);
  [[nodiscard]] const std::string& label() const;
  // `locate` says where in the user's source each operation is, for messages. It is dropped at `finish`.
  void set_locator(std::function<SourceLocation()> locate);

  // After this, or the builder's end, its tensors only tell their type and shape.
  Kernel finish(const std::vector<Tensor>& results = {});

 private:
  struct State;
  std::shared_ptr<State> graph_;
};

}  // namespace tilewright
