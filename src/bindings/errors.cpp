#include "bindings/errors.h"

#include <unistd.h>

#include <cstring>

#include "bindings/gil.h"
#include "support/interrupt.h"

namespace tilewright::bindings {
namespace {

PyObject* compile_error = nullptr;
PyObject* internal_error_type = nullptr;

PyObject* define(nb::module_& m, const char* name, const char* doc) {
  const std::string qualified = text("tilewright.", name);
  nb::object type = checked(PyErr_NewExceptionWithDoc(qualified.c_str(), doc, nullptr, nullptr));
  m.attr(name) = type;
  return type.release().ptr();
}

// A message may quote a path or a compiler's output, which need not be UTF-8.
void set_error(PyObject* type, const std::exception& error) {
  const auto size = static_cast<Py_ssize_t>(std::strlen(error.what()));
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), size, "replace"));
  if (message) PyErr_SetObject(type, message.ptr());
}

thread_local PyObject* interrupt_condition = nullptr;

// Runs Python's signal handlers. What one raises stays set, and is what the caller will see.
bool wants_interrupt() {
  if (is_exiting()) return true;
  const bool handles_signals = gettid() == getpid();
  if (!handles_signals && !interrupt_condition) return false;
  const Locked locked;
  if (PyErr_CheckSignals() != 0) return true;
  return interrupt_condition && !nb::steal(vectorcall(interrupt_condition, nullptr, 0)).is(Py_False);
}

// Throws on what is not Tilewright's.
void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Interrupted&) {
    if (!PyErr_Occurred()) PyErr_SetNone(PyExc_KeyboardInterrupt);
  } catch (const CompileError& error) {
    set_error(compile_error, error);
  } catch (const TypeError& error) {
    set_error(PyExc_TypeError, error);
  } catch (const ValueError& error) {
    set_error(PyExc_ValueError, error);
  } catch (const IndexError& error) {
    set_error(PyExc_IndexError, error);
  } catch (const InternalError& error) {
    set_error(internal_error_type, error);
  } catch (const std::bad_alloc& error) {
    set_error(PyExc_MemoryError, error);
  }
}

}  // namespace

InterruptWhen::InterruptWhen(nb::handle condition) {
  interrupt_condition = condition.is_none() ? nullptr : condition.ptr();
}
InterruptWhen::~InterruptWhen() { interrupt_condition = nullptr; }

void raise_in_python() noexcept {
  try {
    translate(std::current_exception(), nullptr);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    set_error(internal_error_type, error);
  }
}

void bind_errors(nb::module_& m) {
  compile_error =
      define(m, "CompileError",
             "The kernel breaks a rule of the language, or the C++ compiler or cache is unusable.");
  internal_error_type = define(m, "InternalError", "A bug in Tilewright.");
  nb::register_exception_translator(translate);
  set_interrupt_hook(wants_interrupt);
  stop_work_at_exit();
}

}  // namespace tilewright::bindings
