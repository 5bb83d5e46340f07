#include "bindings/watch.h"

#include <unordered_map>
#include <vector>

#include "bindings/frames.h"
#include "bindings/gil.h"

namespace tilewright::bindings {
namespace {

// The fields of a tilewright.language.reads.instructions.Step.
enum Field : uint8_t { kHandler, kArgument, kFirst, kCount, kTop };

Py_ssize_t number(PyObject* step, Field field) { return PyLong_AsSsize_t(PyTuple_GET_ITEM(step, field)); }

class Watch;
thread_local Watch* current = nullptr;

int on_event(PyObject* object, PyFrameObject* frame, int event, PyObject* argument);

// The object that goes with the trace function stays as it is, and so does sys.gettrace().
void set_trace_function(Py_tracefunc function) {
  const nb::object object = nb::borrow(PyThreadState_Get()->c_traceobj);
  PyEval_SetTrace(function, object.ptr());
}

class Watch {
 public:
  Watch(nb::handle steps_of, nb::handle reader)
      : steps_of_(steps_of), reader_(reader), suspensions_(thread_->tracing) {
    // At a debugger's prompt, we are within a trace function, where events are off.
    for (int i = 0; i < suspensions_; ++i) PyThreadState_LeaveTracing(thread_);
#if PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030D0000
    // This version traces instructions only if some frame had asked when the trace function was set.
    trace_instructions(PyEval_GetFrame(), true);
    trace_instructions(PyEval_GetFrame(), false);
#endif
    current = this;
    take_over();
  }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() {
    if (is_installed()) set_trace_function(other_);
    current = outer_;
    for (int i = 0; i < suspensions_; ++i) PyThreadState_EnterTracing(thread_);
  }

  [[nodiscard]] bool is_installed() const { return thread_->c_tracefunc == on_event; }
  [[nodiscard]] bool is_alone() const { return is_installed() && !other_; }

  int handle(PyObject* object, PyFrameObject* frame, int event, PyObject* argument) {
    if (event != PyTrace_OPCODE && other_ && other_ != on_event && suspensions_ == 0) {
      const int status = other_(object, frame, event, argument);
      if (!is_installed()) take_over();
      if (status != 0) return status;
      if (event == PyTrace_LINE && !quiet_) follow(frame);  // a debugger may have turned that off
    }
    if (event == PyTrace_LINE) return 0;
    if (quiet_) {
      if (frame != quiet_ || (until_return_ && event != PyTrace_RETURN)) return 0;
      quiet_ = nullptr;
    }
    if (event == PyTrace_CALL) {
      follow(frame);
    } else if (event == PyTrace_OPCODE) {
      step(frame);
    } else {
      take_receiver(frame);
      if (event == PyTrace_RETURN && PyList_Check(steps(frame))) trace_instructions(frame, false);
    }
    return 0;
  }

 private:
  void take_over() {
    other_ = thread_->c_tracefunc;
    set_trace_function(on_event);
  }

  // A list with a step or None for each code unit; None to ignore the frame; True to ignore its callees too.
  PyObject* steps(PyFrameObject* frame) {
    nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    auto& [owner, found] = steps_[code.ptr()];
    if (!found) {
      owner = std::move(code);
      found = call_python(steps_of_, nb::handle(reinterpret_cast<PyObject*>(frame)));
    }
    return found.ptr();
  }

  void follow(PyFrameObject* frame) {
    PyObject* found = steps(frame);
    if (found == Py_True) be_quiet(frame, true);
    if (PyList_Check(found) && !trace_instructions(frame, true)) throw nb::python_error();
  }

  void be_quiet(PyFrameObject* frame, bool until_return) {
    quiet_ = frame;
    until_return_ = until_return;
  }

  nb::object take_receiver(PyFrameObject* frame) {
    if (receivers_.empty() || receivers_.back().first != frame) return {};
    nb::object receiver = std::move(receivers_.back().second);
    receivers_.pop_back();
    return receiver;
  }

  // A handler gives None, a function that receives the instruction's result, or True to ignore its callees.
  void step(PyFrameObject* frame) {
    PyObject* all = steps(frame);
    const Py_ssize_t unit = PyFrame_GetLasti(frame) / 2;
    if (!PyList_Check(all) || unit >= PyList_GET_SIZE(all)) return;
    PyObject* step = PyList_GET_ITEM(all, unit);
    if (step == Py_None) return;
    if (const nb::object receiver = take_receiver(frame); receiver && number(step, kTop) >= 0) {
      if (const nb::handle result = frame_slot(frame, number(step, kTop))) call_python(receiver, result);
    }
    const nb::handle handler = PyTuple_GET_ITEM(step, kHandler);
    if (handler.is_none()) return;
    operands_ = {reader_.ptr(), PyTuple_GET_ITEM(step, kArgument)};
    for (Py_ssize_t slot = number(step, kFirst), end = slot + number(step, kCount); slot < end; ++slot) {
      if (PyObject* operand = frame_slot(frame, slot)) operands_.push_back(operand);
    }
    nb::object answer = checked(vectorcall(handler, operands_.data(), operands_.size()));
#if PY_VERSION_HEX >= 0x030D0000
    follow(frame);  // a thread that ran the same code meanwhile has removed its instrumentation
#endif
    if (answer.is(Py_True)) {
      be_quiet(frame, false);
    } else if (!answer.is_none()) {
      receivers_.emplace_back(frame, std::move(answer));
    }
  }

  PyThreadState* thread_ = PyThreadState_Get();
  Watch* outer_ = current;
  nb::handle steps_of_;
  nb::handle reader_;
  int suspensions_;
  Py_tracefunc other_ = nullptr;
  std::unordered_map<PyObject*, std::pair<nb::object, nb::object>> steps_;  // by code, which it keeps alive
  std::vector<std::pair<PyFrameObject*, nb::object>> receivers_;
  std::vector<PyObject*> operands_;
  PyFrameObject* quiet_ = nullptr;  // nothing is watched until this frame goes on, or returns
  bool until_return_ = false;
};

int on_event(PyObject* object, PyFrameObject* frame, int event, PyObject* argument) {
  try {
    return current ? current->handle(object, frame, event, argument) : 0;
  } catch (const std::exception&) {
    raise_in_python();
    return -1;
  }
}

nb::tuple watch(nb::handle function, nb::handle steps_of, nb::handle reader) {
  const Watch watching(steps_of, reader);
  const nb::object result = call_python(function);
  return nb::make_tuple(result, watching.is_installed());
}

// Python is faster while no trace function is called.
nb::object unwatched(nb::handle function, nb::handle argument) {
  if (!current || !current->is_alone()) return call_python(function, argument);
  PyThreadState_EnterTracing(PyThreadState_Get());
  PyObject* const values[] = {argument.ptr()};
  PyObject* result = vectorcall(function, values, 1);
  PyThreadState_LeaveTracing(PyThreadState_Get());
  return checked(result);
}

}  // namespace

void bind_watch(nb::module_& m) {
  m.def("watch", watch);
  m.def("unwatched", unwatched);
}

}  // namespace tilewright::bindings
