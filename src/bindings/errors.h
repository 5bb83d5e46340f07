// Tilewright's exceptions as Python's.
#pragma once

#include <nanobind/nanobind.h>

#include "ir/support.h"

namespace tilewright::bindings {

namespace nb = nanobind;

void bind_errors(nb::module_& m);

// Within a catch block: sets the Python error that stands for the exception being handled.
void raise_in_python() noexcept;

// Takes over a new reference from the C API, or throws the error that a null one stands for.
inline nb::object checked(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

// "argument 'q' is ...".
template <class Exception, class... Parts>
[[noreturn]] void refuse(std::string_view parameter, const Parts&... parts) {
  throw Exception(text("argument '", parameter, "' ", parts...));
}

}  // namespace tilewright::bindings
