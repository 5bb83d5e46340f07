// PyTorch's tensors, reached through their Python attributes, so that one build serves every version of it.
#pragma once

#include "bindings/numpy.h"
#include "bindings/torch_modes.h"
#include "bindings/torch_storage.h"

namespace tilewright::bindings {

class Torch {
 public:
  // Null until the program has imported PyTorch. We never do.
  static const Torch* loaded();

  [[nodiscard]] bool is_tensor(nb::handle object) const;
  [[nodiscard]] bool is_dtype(nb::handle object) const { return object.type().is(dtypes_[0].type()); }

  // Whether a call with these arguments must go through PyTorch's dispatcher. With `has_tensor`, it has
  // a plain tensor besides.
  [[nodiscard]] bool must_see(std::span<PyObject* const> values, bool has_tensor = false) const;
  [[nodiscard]] bool is_overriding(nb::handle tensor) const { return modes_.is_overriding(tensor); }
  [[nodiscard]] bool is_grad_enabled() const;
  void check_readable(nb::handle tensor, std::string_view parameter) const;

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
  // The properties and methods of every tensor. To look them up would take as long as to call them.
  struct Accessors {
    explicit Accessors(nb::handle type);
    nb::object data_ptr, dtype, is_cpu, is_neg, requires_grad, shape, stride;
  };

  explicit Torch(nb::handle torch);
  void check_dense(nb::handle tensor, std::string_view parameter) const;
  [[nodiscard]] ArrayRef read(nb::handle tensor, std::string_view parameter, bool with_memory) const;
  [[nodiscard]] nb::object uninitialised(DType dtype, nb::handle shape, nb::handle strides) const;

  Accessors of_;
  nb::object tensor_type_, strided_, empty_strided_, is_grad_enabled_, increment_version_;
  std::array<nb::object, kDTypeCount> dtypes_;
  Modes modes_;
  mutable StoragePool pool_;
};

}  // namespace tilewright::bindings
