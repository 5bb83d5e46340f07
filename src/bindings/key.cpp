#include "bindings/key.h"

#include <bit>
#include <cstring>

#include "bindings/torch.h"
#include "bindings/trees.h"

namespace tilewright::bindings {
namespace {

bool goes_by_identity(nb::handle value) {
  if (value.is_none() || PyCallable_Check(value.ptr()) || PyModule_Check(value.ptr())) return true;
  if (const Torch* torch = Torch::loaded(); torch && torch->is_dtype(value)) return true;
  return nb::isinstance(value, nb::module_::import_("enum").attr("Enum"));
}

}  // namespace

bool has_attributes(nb::handle value) {
  if (Py_TYPE(value.ptr())->tp_dictoffset == 0 || PyCallable_Check(value.ptr())) return false;
  return PyDict_GET_SIZE(checked(PyObject_GenericGetDict(value.ptr(), nullptr)).ptr()) != 0;
}

std::optional<int> unit_axis(const ArrayRef& array, const DynamicAxes& dynamic) {
  const int rank = length(array.shape);
  int last = rank - 1;
  while (last >= 0 && array.shape[last] == 1 && !dynamic.contains(last, rank)) --last;
  if (last < 0) return std::nullopt;
  if (array.strides[last] == 1 || array.shape[last] == 1 || contains(array.shape, 0)) return last;
  for (int axis = last - 1; axis >= 0; --axis) {
    if (array.strides[axis] == 1 && array.shape[axis] > 1) return axis;
  }
  return std::nullopt;
}

void Key::add_tensor(const ArrayRef& array, const DynamicAxes& dynamic) {
  const int rank = length(array.shape);
  words_.push_back(kTensor);
  words_.push_back(static_cast<int>(array.dtype) << 16 | rank << 8 |
                   (unit_axis(array, dynamic).value_or(-1) + 1));
  for (int axis = 0; axis < rank; ++axis) {
    if (!dynamic.contains(axis, rank)) words_.push_back(array.shape[axis]);
  }
}

void Key::add_container(nb::handle container, size_t count, bool goes_by_address) {
  add_address(container.type());
  if (goes_by_address) add_address(container);
  words_.push_back(static_cast<int64_t>(count));
}

void Key::add_integer(nb::handle value, std::string_view parameter) {
  int overflow = 0;
  words_.push_back(PyLong_AsLongLongAndOverflow(value.ptr(), &overflow));
  if (overflow != 0) refuse<ValueError>(parameter, "does not fit in 64 bits");
}

void Key::add_text(nb::handle value) {
  Py_ssize_t size = 0;
  const char* characters = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (!characters) throw nb::python_error();
  words_.push_back(size);
  const size_t start = words_.size();
  words_.resize(start + ceil_div(size, sizeof(int64_t)));
  std::memcpy(words_.data() + start, characters, size);
}

void Key::add_constant(nb::handle value, std::string_view parameter, int depth) {
  if (depth > kMaxDepth) refuse<ValueError>(parameter, "is nested more than ", kMaxDepth, " deep");
  PyObject* object = value.ptr();
  add_address(value.type());
  if (has_attributes(value)) add_address(value);
  if (PyLong_Check(object)) {
    add_integer(value, parameter);
  } else if (PyFloat_Check(object)) {
    words_.push_back(std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(object)));
  } else if (PyUnicode_Check(object)) {
    add_text(value);
  } else if (PyTuple_Check(object)) {
    words_.push_back(PyTuple_GET_SIZE(object));
    for (const nb::handle item : nb::borrow<nb::tuple>(value)) add_constant(item, parameter, depth + 1);
  } else if (numpy::is_scalar(value)) {
    const nb::object item = value.attr("item")();
    if (numpy::is_scalar(item)) refuse_dtype(parameter, value.attr("dtype"));  // Python has no long double
    add_constant(item, parameter, depth + 1);
  } else if (numpy::is_dtype(value)) {
    const auto dtype = numpy::element_type(value);
    if (!dtype) refuse_dtype(parameter, value);
    words_.push_back(static_cast<int>(*dtype));
  } else if (PyMethod_Check(object)) {  // each look-up of a method makes a new object
    add_address(PyMethod_GET_FUNCTION(object));
    add_address(PyMethod_GET_SELF(object));
  } else if (goes_by_identity(value)) {
    add_address(value);
  } else {
    refuse<TypeError>(
        parameter, depth > 0 ? "holds" : "is", " a ", Py_TYPE(object)->tp_name,
        ": pass a NumPy array, a PyTorch tensor, a constant (None, a number, a string, a dtype, ",
        "an enum or a function), or a plain list, tuple, dict or dataclass of those");
  }
}

}  // namespace tilewright::bindings
