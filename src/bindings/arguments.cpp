#include "bindings/arguments.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <numeric>

namespace tilewright::bindings {
namespace {

int64_t read_integer(nb::handle value, std::string_view parameter) {
  int overflow = 0;
  const int64_t result = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow != 0) refuse<ValueError>(parameter, "does not fit in 64 bits");
  if (result == -1 && PyErr_Occurred()) {
    PyErr_Clear();
    refuse<TypeError>(parameter, "is a tw.Int, so it must be an integer, not ",
                      Py_TYPE(value.ptr())->tp_name);
  }
  return result;
}

double read_float(nb::handle value, std::string_view parameter) {
  const double result = PyFloat_AsDouble(value.ptr());
  if (result == -1 && PyErr_Occurred()) {
    PyErr_Clear();
    refuse<TypeError>(parameter, "is a tw.Float, so it must be a real number, not ",
                      Py_TYPE(value.ptr())->tp_name);
  }
  return result;
}

ArrayRef row_major(ArrayRef array) {
  array.strides = {};
  for (const auto* size = array.shape.begin(); size != array.shape.end(); ++size)
    array.strides.push_back(std::accumulate(size + 1, array.shape.end(), int64_t{1}, std::multiplies()));
  return array;
}

int find_keyword(std::span<const Parameter> parameters, nb::handle keyword) {
  for (int i = 0; i < length(parameters); ++i) {
    if (parameters[i].keyword.is(keyword)) return i;
  }
  for (int i = 0; i < length(parameters); ++i) {  // a name made at run time is not interned
    if (parameters[i].keyword && parameters[i].keyword.equal(keyword)) return i;
  }
  return -1;
}

}  // namespace

Parameter::Parameter(nb::handle description)
    : name(nb::cast<std::string>(description.attr("name"))),
      positional(nb::cast<bool>(description.attr("positional"))),
      optional(nb::cast<bool>(description.attr("optional"))),
      dynamic{nb::cast<std::vector<bool>>(description.attr("dynamic_axes")),
              nb::cast<int>(description.attr("ellipsis")),
              nb::cast<bool>(description.attr("dynamic_ellipsis"))} {
  if (nb::cast<bool>(description.attr("keyword"))) keyword = description.attr("name").ptr();
  const nb::object value = description.attr("default");
  if (!value.is(nb::module_::import_("inspect").attr("Parameter").attr("empty"))) fallback = value.ptr();
  const auto kind = nb::cast<std::string>(description.attr("kind"));
  if (kind == "Int") scalar = Scalar::Integer;
  if (kind == "Float") scalar = Scalar::Float;
}

Arguments::Arguments(std::string_view kernel, std::span<const Parameter> parameters,
                     const PythonArguments& passed, Reading reading)
    : parameters_(parameters) {
  match(kernel, passed);
  run_time_.reserve(parameters.size());
  positions_.reserve(parameters.size());
  const Torch* torch = Torch::loaded();
  for (int position = 0; position < length(parameters); ++position) read(position, torch, reading);
}

void Arguments::match(std::string_view kernel, const PythonArguments& passed) {
  const auto fail = [&](const auto&... parts) { throw TypeError(text(kernel, "() ", parts...)); };
  const size_t given = passed.positional;
  if (given > parameters_.size() || (given > 0 && !parameters_[given - 1].positional)) {
    fail("takes ", std::ranges::count(parameters_, true, &Parameter::positional),
         " positional arguments but got ", given);
  }
  values_.resize(parameters_.size());
  std::copy_n(passed.values, given, values_.begin());
  for (Py_ssize_t i = 0; passed.keywords && i < PyTuple_GET_SIZE(passed.keywords); ++i) {
    const nb::handle keyword = PyTuple_GET_ITEM(passed.keywords, i);
    const int position = find_keyword(parameters_, keyword);
    if (position < 0) fail("got an unexpected keyword argument ", nb::repr(keyword).c_str());
    if (values_[position]) fail("got multiple values for argument '", parameters_[position].name, "'");
    values_[position] = passed.values[given + i];
  }
  for (size_t i = given; i < values_.size(); ++i) {
    if (!values_[i]) values_[i] = parameters_[i].fallback;
    if (!values_[i]) fail("is missing argument '", parameters_[i].name, "'");
  }
}

void Arguments::read(int position, const Torch* torch, Reading reading) {
  const Parameter& parameter = parameters_[position];
  const nb::handle value = values_[position];
  if (parameter.scalar != Parameter::Scalar::No && !(parameter.optional && value.is_none())) {
    if (torch && torch->is_tensor(value)) torch->check_readable(value, parameter.name);
    if (parameter.scalar == Parameter::Scalar::Integer) {
      run_time_.emplace_back(read_integer(value, parameter.name));
    } else {
      run_time_.emplace_back(read_float(value, parameter.name));
    }
  } else if (numpy::is_array(value)) {
    const ArrayRef array = numpy::view(value, parameter.name);
    run_time_.emplace_back(reading == Reading::Layouts ? row_major(array) : array);
  } else if (torch && torch->is_tensor(value)) {
    const bool is_read = reading != Reading::Layouts && Torch::is_on_cpu(value);
    if (!is_read && reading == Reading::Memory) {
      refuse<ValueError>(parameter.name, "is on device ", nb::str(nb::object(value.attr("device"))).c_str(),
                         ", but only a plain call can take that: pass .cpu()");
    }
    if (!is_read && on_device_ < 0) on_device_ = position;
    run_time_.emplace_back(is_read ? torch->view(value, parameter.name)
                                   : row_major(torch->layout(value, parameter.name)));
    torch_ = torch;
  } else {
    key_.add_constant(value, parameter.name);
    return;
  }
  positions_.push_back(position);
  if (const auto* array = std::get_if<ArrayRef>(&run_time_.back())) {
    key_.add_tensor(*array, parameter.dynamic);
  } else {
    key_.add_scalar();
  }
}

std::pair<nb::dict, nb::dict> Arguments::describe() const {
  nb::dict constants;
  nb::dict tensors;
  for (int position = 0; position < length(parameters_); ++position) {
    if (!contains(positions_, position)) constants[parameters_[position].name.c_str()] = values_[position];
  }
  for (size_t i = 0; i < run_time_.size(); ++i) {
    const auto* array = std::get_if<ArrayRef>(&run_time_[i]);
    if (!array) continue;
    const Parameter& parameter = parameters_[positions_[i]];
    const std::vector<int64_t> shape(array->shape.begin(), array->shape.end());
    tensors[parameter.name.c_str()] =
        nb::make_tuple(array->dtype, shape, unit_axis(*array, parameter.dynamic));
  }
  return {constants, tensors};
}

}  // namespace tilewright::bindings
