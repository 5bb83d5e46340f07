// Releasing and retaking the GIL, in a way that is safe for a daemon thread while Python exits.
//
// Before 3.14, Python ends such a thread with pthread_exit when it next wants the GIL. That unwinds the
// stack: through a destructor it aborts, and elsewhere it releases objects without the GIL. So we stop the
// thread for good before it reaches our frames, as later versions do themselves.
#pragma once

#include "bindings/errors.h"

namespace tilewright::bindings {

// While it lives, other threads run Python. Use it in place of nb::gil_scoped_release.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();
};

// While it lives, this thread has the GIL, even within an Unlocked.
class Locked {
 public:
  Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked();

 private:
  bool was_unlocked_;
};

// PyObject_Vectorcall, for Python code, which may release the GIL at any time.
PyObject* vectorcall(nb::handle function, PyObject* const* values, size_t count,
                     PyObject* keywords = nullptr);

template <class... Handles>
nb::object call_python(nb::handle function, const Handles&... arguments) {
  PyObject* const values[] = {arguments.ptr()..., nullptr};
  return checked(vectorcall(function, values, sizeof...(arguments)));
}

nb::object import_module(const char* name);

// Whether Python has ended, so that work on other threads must stop before static objects are destroyed.
bool is_exiting();

// Makes the process wait for that.
void stop_work_at_exit();

}  // namespace tilewright::bindings
