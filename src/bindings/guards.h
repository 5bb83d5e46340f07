// Checks that what a trace read is still as it was. tilewright.language.reads finds out what that is.
#pragma once

#include <vector>

#include "bindings/errors.h"

namespace tilewright::bindings {

// A tilewright.language.reads.places.Guard, which must outlive it.
class Guard {
 public:
  explicit Guard(nb::handle description);

  // This may run Python.
  [[nodiscard]] bool holds() const;

  using Probe = PyObject* (*)(PyObject* module, PyObject* const* arguments, Py_ssize_t count);

 private:
  nb::handle probe_;
  Probe direct_ = nullptr;  // if the probe is one of ours
  nb::handle arguments_;
  nb::handle expected_;
  nb::handle latest_;  // None, or a list of one value that is accepted too
};

// The probes, which look into Python's objects without running their code.
void bind_guards(nb::module_& m);

}  // namespace tilewright::bindings
