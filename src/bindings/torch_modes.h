// Whether PyTorch has to see a call, which it does not if we read its tensors' memory behind its back.
#pragma once

#include <span>

#include "bindings/errors.h"

namespace tilewright::bindings {

class Modes {
 public:
  explicit Modes(nb::handle torch);

  // Whether this thread is under a mode, a transform of torch.func, forward-mode AD or torch.jit.trace.
  [[nodiscard]] bool are_active() const;
  // Whether it is of a subclass with its own __torch_function__ or __torch_dispatch__.
  [[nodiscard]] bool is_overriding(nb::handle tensor) const {
    return overrides_dispatch(tensor) || (!is_plain(tensor) && has_torch_function_(tensor).is(Py_True));
  }
  // The memory of such a tensor, if it has any, need not hold its items.
  [[nodiscard]] bool overrides_dispatch(nb::handle tensor) const {
    return !is_plain(tensor) && !nb::getattr(tensor.type(), "__torch_dispatch__").is(plain_dispatch_);
  }

 private:
  [[nodiscard]] bool is_plain(nb::handle tensor) const {
    return tensor.type().is(tensor_type_) || tensor.type().is(parameter_type_);
  }
  [[nodiscard]] bool has_function_mode() const;

  nb::object tensor_type_, parameter_type_, plain_dispatch_, has_torch_function_;
  nb::object dispatch_modes_, function_modes_enabled_, transforms_active_, is_tracing_;
  nb::object forward_ad_, level_name_;
};

// While it lives, torch.compile leaves this thread's Python alone. Otherwise it would compile our tracer,
// when compiled code calls a kernel.
class DynamoPaused {
 public:
  DynamoPaused();
  DynamoPaused(const DynamoPaused&) = delete;
  DynamoPaused& operator=(const DynamoPaused&) = delete;
  ~DynamoPaused();

 private:
  nb::object set_callback_, callback_;
};

}  // namespace tilewright::bindings
