// The one place that depends on the layout of CPython's frames. No public function shows an instruction's
// operands.
#pragma once

#include <Python.h>

namespace tilewright::bindings {

// A borrowed reference to a variable of a running frame or, after those, to an item of its stack, which must
// be that deep. Null if the slot is empty.
PyObject* frame_slot(PyFrameObject* frame, Py_ssize_t slot);

// Whether the trace function is called before each instruction of the frame. False if that fails.
bool trace_instructions(PyFrameObject* frame, bool wanted);

}  // namespace tilewright::bindings
