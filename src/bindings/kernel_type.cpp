#include "bindings/kernel_type.h"

#include <structmember.h>

#include "bindings/dispatcher.h"
#include "bindings/gil.h"

namespace tilewright::bindings {
namespace {

struct KernelObject {
  PyObject base;
  vectorcallfunc call;
  PyObject* attributes;
  PyObject* weak_references;
  Dispatcher* dispatcher;
};

KernelObject& unwrap(PyObject* self) { return *reinterpret_cast<KernelObject*>(self); }

// Null unless one of PyTorch's modes, transforms or subclasses has to see the call.
nb::object call_as_operator(PyObject* self, bool interprets, const PythonArguments& passed) {
  const Torch* torch = Torch::loaded();
  if (!torch || !torch->must_see(passed.all())) return {};
  const DynamoPaused paused;
  const nb::object call = call_python(import_module("tilewright.torch.visible").attr("as_operator"),
                                      nb::handle(self), nb::bool_(interprets));
  return checked(vectorcall(call, passed.values, passed.positional, passed.keywords));
}

template <Action action, bool is_visible = false>
PyObject* dispatch(PyObject* self, PyObject* const* values, size_t count, PyObject* keywords) {
  try {
    const auto positional = static_cast<size_t>(PyVectorcall_NARGS(count));
    if constexpr (is_visible) {
      nb::object results =
          call_as_operator(self, action == Action::Interpret, {values, positional, keywords});
      if (results) return results.release().ptr();
    }
    return (*unwrap(self).dispatcher)(action, {values, positional, keywords}).release().ptr();
  } catch (const std::exception&) {
    raise_in_python();
    return nullptr;
  }
}

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  PyObject* tracer = nullptr;
  if (!PyArg_UnpackTuple(arguments, "Kernel", 1, 1, &tracer)) return nullptr;
  try {
    nb::object self = checked(type->tp_alloc(type, 0));
    unwrap(self.ptr()).call = dispatch<Action::Run, true>;
    unwrap(self.ptr()).dispatcher = new Dispatcher(nb::borrow(tracer));
    return self.release().ptr();
  } catch (const std::exception&) {
    raise_in_python();
    return nullptr;
  }
}

// There is no tp_clear: every cycle through a kernel also passes through a dict or a cell, which has one.
int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(unwrap(self).attributes);
  return unwrap(self).dispatcher ? unwrap(self).dispatcher->traverse(visit, arg) : 0;
}

void destroy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  PyObject_ClearWeakRefs(self);
  Py_CLEAR(unwrap(self).attributes);
  delete unwrap(self).dispatcher;
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* represent(PyObject* self) {
  return PyUnicode_FromFormat("<tilewright kernel %s>", unwrap(self).dispatcher->name().c_str());
}

// Like a function, a kernel is pickled by name and copied by reference.
PyObject* reduce(PyObject* self, PyObject* /*unused*/) {
  return PyObject_GetAttrString(self, "__qualname__");
}

PyObject* tracer(PyObject* self, void* /*unused*/) {
  return unwrap(self).dispatcher->tracer().release().ptr();
}

constexpr char kBind[] = "bind";
constexpr char kExplain[] = "explain";
constexpr char kProfile[] = "profile";
constexpr char kVerify[] = "verify";
constexpr char kTune[] = "tune";
constexpr char kExport[] = "export";
constexpr char kEmit[] = "emit";

constexpr char kLanguage[] = "tilewright.language.";
constexpr char kTools[] = "tilewright.tools.";

// Calls <package><name>.<name>, which is imported only now.
template <const char* package, const char* name>
PyObject* call_tool(PyObject* self, PyObject* const* values, size_t count, PyObject* keywords) {
  try {
    const nb::object function = import_module(text(package, name).c_str()).attr(name);
    return vectorcall(checked(PyMethod_New(function.ptr(), self)), values, count, keywords);
  } catch (const std::exception&) {
    raise_in_python();
    return nullptr;
  }
}

template <class Function>
void* erased(Function* function) {
  return reinterpret_cast<void*>(function);
}

template <Action action, bool is_visible = false>
PyMethodDef method(const char* name, const char* doc) {
  return {name, reinterpret_cast<PyCFunction>(erased(dispatch<action, is_visible>)),
          METH_FASTCALL | METH_KEYWORDS, doc};
}

template <const char* name, const char* package = kTools>
PyMethodDef tool(const char* doc) {
  return {name, reinterpret_cast<PyCFunction>(erased(call_tool<package, name>)),
          METH_FASTCALL | METH_KEYWORDS, doc};
}

}  // namespace

Dispatcher& dispatcher_of(nb::handle kernel) {
  if (Py_TYPE(kernel.ptr())->tp_dealloc != destroy) throw TypeError("a kernel was expected");
  return *unwrap(kernel.ptr()).dispatcher;
}

void bind_kernel_type(nb::module_& m) {
  static PyMethodDef methods[] = {
      method<Action::Interpret, true>("interpret",
                                      "Call the kernel in the reference interpreter: slow, and no compiler."),
      method<Action::Source>("source", "The C++ that is generated for these arguments."),
      method<Action::Run>("_call", nullptr),
      method<Action::Interpret>("_interpret", nullptr),
      method<Action::Specialise>("_specialise", nullptr),
      method<Action::Prepare>("_prepare", nullptr),
      method<Action::Trace>("_trace", nullptr),
      method<Action::TraceDense>("_trace_dense", nullptr),
      tool<kBind, kLanguage>("A callable that takes the other arguments. These are checked only once."),
      tool<kEmit>("A TileLang module for an accelerator, `target`, and for arguments like these."),
      tool<kExplain>("What the compiler fuses, how it tiles, and what that costs, for these arguments."),
      tool<kProfile>("Time every task of one call with these arguments."),
      tool<kVerify>("Compare with a reference function, on fresh inputs that are like these arguments."),
      tool<kTune>("Search for the fastest schedule for these arguments, for `seconds`, and record it."),
      tool<kExport>(
          "Write a CMake project that builds the kernel, for arguments like these, as a C library."),
      {"__reduce__", reduce, METH_NOARGS, nullptr},
      {}};
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(KernelObject, call), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(KernelObject, attributes), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(KernelObject, weak_references), READONLY, nullptr},
      {}};
  static PyGetSetDef properties[] = {
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {"_tracer", tracer}, {}};
  PyType_Slot slots[] = {{Py_tp_new, erased(create)},
                         {Py_tp_dealloc, erased(destroy)},
                         {Py_tp_traverse, erased(traverse)},
                         {Py_tp_call, erased(PyVectorcall_Call)},
                         {Py_tp_repr, erased(represent)},
                         {Py_tp_methods, methods},
                         {Py_tp_members, members},
                         {Py_tp_getset, properties},
                         {}};
  PyType_Spec spec{
      "tilewright._core.Kernel", sizeof(KernelObject), 0,
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE, slots};
  m.attr("Kernel") = checked(PyType_FromSpec(&spec));
}

}  // namespace tilewright::bindings
