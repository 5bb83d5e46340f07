// PyTorch's tensors, reached through their Python attributes, so that one build serves every version of it.
#pragma once

#include "bindings/numpy.h"

namespace tilewright::bindings {

class Torch {
 public:
  // Null until the program has imported PyTorch. We never do.
  static const Torch* loaded();

  [[nodiscard]] bool is_tensor(nb::handle object) const;
  [[nodiscard]] bool is_dtype(nb::handle object) const { return object.type().is(dtypes_[0].type()); }

  [[nodiscard]] static bool is_on_cpu(nb::handle tensor);
  // Its type and shape alone.
  [[nodiscard]] ArrayRef layout(nb::handle tensor, std::string_view parameter) const;
  // Of one that is on the CPU.
  [[nodiscard]] ArrayRef view(nb::handle tensor, std::string_view parameter) const;
  // As numpy::empty.
  [[nodiscard]] std::pair<nb::object, void*> empty(DType dtype, const Extents& shape, size_t bytes) const;
  // Tells autograd that what it may have saved of the tensor is gone.
  void mark_written(nb::handle tensor) const { increment_version_(tensor); }

 private:
  explicit Torch(nb::handle torch);
  void check_readable(nb::handle tensor, std::string_view parameter) const;

  nb::object tensor_type_, strided_, from_numpy_, is_grad_enabled_, increment_version_;
  std::array<nb::object, kDTypeCount> dtypes_;
};

}  // namespace tilewright::bindings
