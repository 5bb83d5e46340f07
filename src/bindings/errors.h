// Tilewright's exceptions as Python's.
#pragma once

#include <nanobind/nanobind.h>

#include "support/support.h"

namespace tilewright::bindings {

namespace nb = nanobind;

void bind_errors(nb::module_& m);

// Within a catch block: sets the Python error that stands for the exception being handled.
void raise_in_python() noexcept;

// While it lives, a Python function that returns true interrupts this thread's work, as a signal does the
// main thread's. It may be None.
class InterruptWhen {
 public:
  explicit InterruptWhen(nb::handle condition);
  InterruptWhen(const InterruptWhen&) = delete;
  InterruptWhen& operator=(const InterruptWhen&) = delete;
  ~InterruptWhen();
};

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
