#define Py_BUILD_CORE_MODULE
#include "bindings/frames.h"

#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#endif

#include <utility>

namespace tilewright::bindings {

PyObject* frame_slot(PyFrameObject* frame, Py_ssize_t slot) {
  const auto* slots = frame->f_frame->localsplus;
#if PY_VERSION_HEX >= 0x030E0000
  // The lowest bit says that a reference is borrowed, and the next that it is a small integer instead.
  const uintptr_t bits = slots[slot].bits;
  return (bits & 2) != 0 ? nullptr : reinterpret_cast<PyObject*>(bits & ~uintptr_t{1});
#else
  return slots[slot];
#endif
}

bool trace_instructions(PyFrameObject* frame, bool wanted) {
#if PY_VERSION_HEX >= 0x030C0000
  // Setting the attribute also instruments the code, though only in a frame that has a trace function.
  PyObject* function = std::exchange(frame->f_trace, Py_None);
  const int status = PyObject_SetAttrString(reinterpret_cast<PyObject*>(frame), "f_trace_opcodes",
                                            wanted ? Py_True : Py_False);
  frame->f_trace = function;
  return status == 0;
#else
  frame->f_trace_opcodes = static_cast<char>(wanted);
  return true;
#endif
}

}  // namespace tilewright::bindings
