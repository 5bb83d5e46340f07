#include "bindings/torch_modes.h"

#include "bindings/gil.h"
#include "bindings/torch.h"

namespace tilewright::bindings {
namespace {

nb::object call(nb::handle function) { return checked(PyObject_CallNoArgs(function.ptr())); }

}  // namespace

Modes::Modes(nb::handle torch)
    : tensor_type_(torch.attr("Tensor")),
      parameter_type_(torch.attr("nn").attr("Parameter")),
      plain_dispatch_(tensor_type_.attr("__torch_dispatch__")),
      has_torch_function_(torch.attr("overrides").attr("has_torch_function_unary")),
      dispatch_modes_(torch.attr("_C").attr("_len_torch_dispatch_stack")),
      function_modes_enabled_(torch.attr("_C").attr("_is_torch_function_mode_enabled")),
      transforms_active_(torch.attr("_C").attr("_are_functorch_transforms_active")),
      is_tracing_(torch.attr("_C").attr("_is_tracing")),
      forward_ad_(torch.attr("autograd").attr("forward_ad")),
      level_name_(checked(PyUnicode_InternFromString("_current_level"))) {}

bool Modes::are_active() const {
  return nb::cast<int>(call(dispatch_modes_)) > 0 || call(transforms_active_).is(Py_True) ||
         call(is_tracing_).is(Py_True) || nb::cast<int>(nb::getattr(forward_ad_, level_name_)) >= 0 ||
         has_function_mode();
}

// A default device does not count: it applies only to tensors that are made from nothing.
bool Modes::has_function_mode() const {
  if (call(function_modes_enabled_).is(Py_False)) return false;
  const nb::object device_mode = import_module("torch.utils._device").attr("DeviceContext");
  const nb::object modes =
      call_python(import_module("torch.overrides").attr("_get_current_function_mode_stack"));
  for (const nb::handle mode : modes) {
    if (!mode.type().is(device_mode)) return true;
  }
  return false;
}

DynamoPaused::DynamoPaused() {
  if (!Torch::loaded()) return;
  set_callback_ = import_module("torch").attr("_C").attr("_dynamo").attr("eval_frame").attr("set_eval_frame");
  callback_ = set_callback_(nb::none());
}

DynamoPaused::~DynamoPaused() {
  if (callback_ && !nb::steal(PyObject_CallOneArg(set_callback_.ptr(), callback_.ptr())))
    PyErr_WriteUnraisable(set_callback_.ptr());
}

}  // namespace tilewright::bindings
