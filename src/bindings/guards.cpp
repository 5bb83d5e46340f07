#include "bindings/guards.h"

#include <bit>
#include <cstring>

#include "bindings/gil.h"
#include "bindings/numpy.h"

namespace tilewright::bindings {
namespace {

constexpr int kMaxNesting = 32;

PyObject* absent = nullptr;  // what a probe gives if there is nothing, or if it fails

PyObject* or_absent(PyObject* borrowed) { return Py_NewRef(borrowed ? borrowed : absent); }

PyObject* misused() {
  PyErr_SetString(PyExc_TypeError, "wrong arguments for a probe");
  return nullptr;
}

PyObject* cell_value(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 1 || !PyCell_Check(arguments[0])) return misused();
  return or_absent(PyCell_GET(arguments[0]));
}

PyObject* dict_item(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 2 || !PyDict_Check(arguments[0])) return misused();
  PyObject* value = PyDict_GetItemWithError(arguments[0], arguments[1]);
  return !value && PyErr_Occurred() ? nullptr : or_absent(value);
}

// Keys and values by turns.
PyObject* dict_contents(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 1 || !PyDict_Check(arguments[0])) return misused();
  const Py_ssize_t size = PyDict_GET_SIZE(arguments[0]);
  PyObject* all = PyTuple_New(2 * size);
  if (!all) return nullptr;
  Py_ssize_t position = 0;
  for (Py_ssize_t i = 0; i < size; ++i) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    PyDict_Next(arguments[0], &position, &key, &value);  // the allocation may have run a finalizer
    PyTuple_SET_ITEM(all, 2 * i, or_absent(key));
    PyTuple_SET_ITEM(all, 2 * i + 1, or_absent(value));
  }
  return all;
}

// As object.__getattribute__, but a method or a property is given as it stands in the class.
PyObject* stored_attribute(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 2 || !PyUnicode_Check(arguments[1])) return misused();
  PyObject* object = arguments[0];
  PyObject* name = arguments[1];
  PyObject* inherited = _PyType_Lookup(Py_TYPE(object), name);
  if (inherited && Py_TYPE(inherited)->tp_descr_set && Py_TYPE(inherited)->tp_descr_get) {
    if (!Py_IS_TYPE(inherited, &PyMemberDescr_Type) && !Py_IS_TYPE(inherited, &PyGetSetDescr_Type)) {
      return Py_NewRef(inherited);
    }
    return Py_TYPE(inherited)->tp_descr_get(inherited, object, nb::handle(object).type().ptr());
  }
  PyObject* own = nullptr;
  if (PyType_Check(object)) {
    own = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(object), name);
  } else if (Py_TYPE(object)->tp_dictoffset != 0) {
    const nb::object attributes = nb::steal(PyObject_GenericGetDict(object, nullptr));
    if (!attributes) return nullptr;
    own = PyDict_GetItemWithError(attributes.ptr(), name);
    if (!own && PyErr_Occurred()) return nullptr;
  }
  return or_absent(own ? own : inherited);
}

template <Guard::Probe probe>
PyMethodDef define(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(probe)), METH_FASTCALL, nullptr};
}

PyMethodDef probes[] = {define<cell_value>("cell_value"),
                        define<dict_item>("dict_item"),
                        define<dict_contents>("dict_contents"),
                        define<stored_attribute>("stored_attribute"),
                        {}};

nb::object outcome(PyObject* result) {
  if (result) return nb::steal(result);
  if (!PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
  PyErr_Clear();
  return nb::borrow(absent);
}

PyObject* const* items(nb::handle tuple) { return reinterpret_cast<PyTupleObject*>(tuple.ptr())->ob_item; }

// Whether a trace could not tell the two apart, short of using `is`.
bool same(PyObject* a, PyObject* b, int depth = 0) {
  if (a == b) return true;
  PyTypeObject* type = Py_TYPE(a);
  if (type != Py_TYPE(b) || type->tp_dictoffset != 0) return false;
  if (PyFloat_Check(a)) {
    return std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(a)) == std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(b));
  }
  if (PyTuple_Check(a)) {
    const Py_ssize_t size = PyTuple_GET_SIZE(a);
    return depth < kMaxNesting && size == PyTuple_GET_SIZE(b) &&
           std::equal(
               items(a), items(a) + size, items(b),
               [&](PyObject* x, PyObject* y) { return same(x, y, depth + 1); });
  }
  if (numpy::is_scalar(a) && PyNumber_Check(a) && !PyUnicode_Check(a) && !PyBytes_Check(a)) {
    return std::memcmp(a + 1, b + 1, type->tp_basicsize - sizeof(PyObject)) == 0;
  }
  // A built-in type that can be hashed has values that never change.
  if (!PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) || type->tp_hash == PyObject_HashNotImplemented ||
      PyCode_Check(a) || PyWeakref_Check(a)) {
    return false;
  }
  return outcome(PyObject_RichCompare(a, b, Py_EQ)).is(Py_True);
}

}  // namespace

Guard::Guard(nb::handle description)
    : probe_(description.attr("probe").ptr()),
      arguments_(description.attr("arguments").ptr()),
      expected_(description.attr("expected").ptr()),
      latest_(description.attr("latest").ptr()) {
  if (!PyCFunction_Check(probe_.ptr())) return;
  for (const PyMethodDef& ours : probes) {
    if (ours.ml_meth == PyCFunction_GET_FUNCTION(probe_.ptr()))
      direct_ = reinterpret_cast<Probe>(reinterpret_cast<void (*)()>(ours.ml_meth));
  }
}

bool Guard::holds() const {
  const Py_ssize_t count = PyTuple_GET_SIZE(arguments_.ptr());
  const nb::object now = outcome(direct_ ? direct_(nullptr, items(arguments_), count)
                                         : vectorcall(probe_, items(arguments_), count));
  return same(now.ptr(), expected_.ptr()) ||
         (!latest_.is_none() && same(now.ptr(), PyList_GET_ITEM(latest_.ptr(), 0)));
}

void bind_guards(nb::module_& m) {
  absent = nb::module_::import_("builtins").attr("object")().release().ptr();
  m.attr("ABSENT") = nb::handle(absent);
  if (PyModule_AddFunctions(m.ptr(), probes) < 0) throw nb::python_error();
  m.def("look", [](nb::handle probe, const nb::tuple& arguments) {
    return outcome(vectorcall(probe, items(arguments), arguments.size()));
  });
  m.def(
      "same", [](nb::handle a, nb::handle b) { return same(a.ptr(), b.ptr()); }, nb::arg().none(),
      nb::arg().none());
}

}  // namespace tilewright::bindings
