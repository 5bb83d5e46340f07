#include "bindings/arguments.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "bindings/gil.h"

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

// Where a value lies within an argument. It is spelled out only for a message.
struct Arguments::Place {
  int parameter = 0;
  int depth = 0;
  const Place* outer = nullptr;
  nb::handle container;
  size_t position = 0;
  nb::handle key;

  [[nodiscard]] bool is_within(nb::handle value) const {
    return outer && (container.is(value) || outer->is_within(value));
  }
};

Arguments::Arguments(std::string_view kernel, std::span<const Parameter> parameters,
                     const PythonArguments& passed, Reading reading)
    : parameters_(parameters), reading_(reading) {
  match(kernel, passed);
  read_all();
}

Arguments::Arguments(std::span<const Parameter> parameters, const nb::list& values, Reading reading)
    : parameters_(parameters), reading_(reading) {
  for (const nb::handle value : values) given_.push_back({value});
  if (given_.size() != parameters.size()) internal_error("a value for each parameter was expected");
  read_all();
}

void Arguments::match(std::string_view kernel, const PythonArguments& passed) {
  const auto fail = [&](const auto&... parts) { throw TypeError(text(kernel, "() ", parts...)); };
  const size_t given = passed.positional;
  if (given > parameters_.size() || (given > 0 && !parameters_[given - 1].positional)) {
    fail("takes ", std::ranges::count(parameters_, true, &Parameter::positional),
         " positional arguments but got ", given);
  }
  given_.resize(parameters_.size());
  for (size_t i = 0; i < given; ++i) given_[i].value = passed.values[i];
  for (Py_ssize_t i = 0; passed.keywords && i < PyTuple_GET_SIZE(passed.keywords); ++i) {
    const nb::handle keyword = PyTuple_GET_ITEM(passed.keywords, i);
    const int position = find_keyword(parameters_, keyword);
    if (position < 0) fail("got an unexpected keyword argument ", nb::repr(keyword).c_str());
    if (given_[position].value) fail("got multiple values for argument '", parameters_[position].name, "'");
    given_[position].value = passed.values[given + i];
  }
  for (size_t i = given; i < given_.size(); ++i) {
    if (!given_[i].value) given_[i].value = parameters_[i].fallback;
    if (!given_[i].value) fail("is missing argument '", parameters_[i].name, "'");
  }
}

void Arguments::read_all() {
  run_time_.reserve(parameters_.size());
  sources_.reserve(parameters_.size());
  for (int i = 0; i < length(parameters_); ++i) {
    const Place place{.parameter = i};
    const Annotation& annotation = *parameters_[i].annotation;
    const Container container = read_leaf(given_[i].value, annotation, place, parameters_[i].name);
    if (container != Container::No) read_items(given_[i].value, container, annotation, place);
    given_[i].key_end = key().size();
  }
}

void Arguments::read(nb::handle value, const Annotation& annotation, const Place& place) {
  Container container{};
  try {
    container = read_leaf(value, annotation, place, "");
  } catch (const Error&) {
    read_leaf(value, annotation, place, name_of(place));  // to fail again, with the name
    throw;
  }
  if (container != Container::No) read_items(value, container, annotation, place);
}

void Arguments::read_items(nb::handle value, Container container, const Annotation& annotation,
                           const Place& place) {
  const std::string& name = parameters_[place.parameter].name;
  if (place.is_within(value)) refuse<ValueError>(name, "holds itself, at ", name_of(place));
  if (place.depth == kMaxDepth) refuse<ValueError>(name, "is nested more than ", kMaxDepth, " deep");
  const size_t first = items_.size();
  append_items(value, container, items_);
  const size_t count = items_.size() - first;
  if (items_.size() > kMaxItems) refuse<ValueError>(name, "takes the call past ", kMaxItems, " items");

  const size_t before = run_time_.size() + mutable_containers_;
  const bool is_tuple = PyTuple_Check(value.ptr());
  const bool goes_by_address = is_tuple && has_attributes(value);
  mutable_containers_ += is_tuple ? 0 : 1;
  key_.add_container(value, count, goes_by_address);
  if (const nb::object factory = default_factory(value)) key_.add_constant(factory, name, 1);
  const Contents* contents = annotation.contents_of(value);
  for (size_t i = 0; i < count; ++i) {
    const nb::handle key = items_[first + i].key;
    if (key) key_.add_constant(key, name, 1);
    read(items_[first + i].value, contents ? contents->of(i, key) : *annotation.plain,
         {place.parameter, place.depth + 1, &place, value, i, key});
  }
  if (goes_by_address && run_time_.size() + mutable_containers_ != before) {
    refuse<TypeError>(name_of(place), "is a tuple with attributes of its own, so it can hold only constants");
  }
}

Container Arguments::read_leaf(nb::handle value, const Annotation& annotation, const Place& place,
                               std::string_view name) {
  if (annotation.scalar != Annotation::Scalar::No && !(annotation.optional && value.is_none())) {
    if (loaded_ && loaded_->is_tensor(value)) loaded_->check_readable(value, name);
    if (annotation.scalar == Annotation::Scalar::Integer) {
      run_time_.emplace_back(read_integer(value, name));
    } else {
      run_time_.emplace_back(read_float(value, name));
    }
  } else if (numpy::is_array(value)) {
    auto& array = std::get<ArrayRef>(run_time_.emplace_back(numpy::view(value, name)));
    if (reading_ == Reading::Layouts) array = row_major(array);
  } else if (loaded_ && loaded_->is_tensor(value)) {
    const bool is_read = reading_ != Reading::Layouts && Torch::is_on_cpu(value);
    if (!is_read && reading_ == Reading::Memory) {
      refuse<ValueError>(name, "is on device ", nb::str(nb::object(value.attr("device"))).c_str(),
                         ", but only a plain call can take that: pass .cpu()");
    }
    if (!is_read && !on_device_) {
      on_device_ = value;
      on_device_name_ = name_of(place);
    }
    run_time_.emplace_back(is_read ? loaded_->view(value, name) : row_major(loaded_->layout(value, name)));
    torch_ = loaded_;
  } else {
    const Container container = container_of(value);
    if (container == Container::No) key_.add_constant(value, name);
    return container;
  }
  sources_.push_back({value, &annotation, place.parameter});
  if (const auto* array = std::get_if<ArrayRef>(&run_time_.back())) {
    key_.add_tensor(*array, annotation.dynamic);
  } else {
    key_.add_scalar();
  }
  return Container::No;
}

std::string Arguments::name_of(const Place& place) const {
  if (!place.outer) return parameters_[place.parameter].name;
  const nb::object step =
      call_python(import_module("tilewright.language.trees").attr("step"), place.container,
                  place.key ? nb::borrow(place.key) : nb::cast(place.position));
  return name_of(*place.outer) + nb::cast<std::string>(step);
}

nb::list Arguments::values() const {
  nb::list all;
  for (const Given& given : given_) all.append(given.value);
  return all;
}

nb::list Arguments::sources() const {
  nb::list all;
  for (const Source& source : sources_) all.append(source.value);
  return all;
}

nb::list Arguments::layouts() const {
  nb::list all;
  for (size_t i = 0; i < run_time_.size(); ++i) {
    if (const auto* array = std::get_if<ArrayRef>(&run_time_[i])) {
      const std::vector<int64_t> shape(array->shape.begin(), array->shape.end());
      all.append(nb::make_tuple(array->dtype, shape, unit_axis(*array, sources_[i].annotation->dynamic)));
    } else {
      all.append(nb::none());
    }
  }
  return all;
}

}  // namespace tilewright::bindings
