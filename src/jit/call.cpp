#include "jit/call.h"

#include "interpreter/failure.h"
#include "interpreter/interpreter.h"
#include "ir/support.h"
#include "jit/overlap.h"
#include "runtime/call.h"

namespace tilewright::jit {
namespace {

constexpr int64_t kUnbound = -1;  // no size is negative

template <class Kind, class... Parts>
[[noreturn, gnu::cold]] void refuse(const Parameter& parameter, const Parts&... parts) {
  throw Kind(text(parameter.name, ": ", parts...));
}

std::string_view describe(const Argument& argument) {
  constexpr std::array kKinds = {"a tensor", "an integer", "a float"};
  return kKinds[argument.index()];
}

// What holds for an array whatever its parameter: that its offsets fit in 64 bits, and that it can be read.
Extents checked_strides(const Parameter& parameter, const ArrayRef& array) {
  ElementCount count;
  for (const int64_t size : array.shape) {
    if (size < 0) refuse<ValueError>(parameter, "a size cannot be negative, but is ", size);
    if (!count.multiply(size)) refuse<ValueError>(parameter, "it is too large: ", kElementLimit);
  }
  const Extents strides = strides_of(array);
  if (strides.size() != array.shape.size()) {
    refuse<ValueError>(parameter, "it has ", array.shape.size(), " sizes but ", strides.size(), " strides");
  }
  if (contains(array.shape, 0)) return strides;

  double span = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    span += static_cast<double>(array.shape[axis] - 1) * std::abs(static_cast<double>(strides[axis]));
  }
  if (span > static_cast<double>(kMaxElements))
    refuse<ValueError>(parameter, "its strides reach beyond any memory");
  if (array.data == nullptr) refuse<ValueError>(parameter, "its data is null");
  if ((reinterpret_cast<uintptr_t>(array.data) & (item_size(array.dtype) - 1)) != 0) {
    refuse<ValueError>(parameter, "its data is not aligned to ", item_size(array.dtype),
                       " bytes; pass a copy");
  }
  return strides;
}

[[noreturn, gnu::cold]] void refuse_size(const Program& program, const Parameter& parameter, int axis,
                                         int64_t given, int64_t expected) {
  const std::string& name = parameter.dims[axis];
  if (parameter.array->shape[axis].constant()) {
    refuse<ValueError>(parameter, "axis ", axis, name.empty() ? "" : text(" (", name, ")"),
                       " must have size ", expected, ", not ", given);
  }
  const auto first =
      std::ranges::find_if(program.parameters, [&](const auto& p) { return contains(p.dims, name); });
  refuse<ValueError>(parameter, "dimension ", name, " is ", given, " at axis ", axis, ", but ", expected,
                     " in ", first->name);
}

}  // namespace

Call::Call(const Program& program, std::span<const Argument> arguments) : program_(program) {
  const ir::Function& function = program.function;
  if (arguments.size() != program.parameters.size()) {
    throw TypeError(text(function.name, "(",
                         join(program.parameters, ", ", [](const auto& p) { return p.name; }), ") takes ",
                         program.parameters.size(), " arguments, not ", arguments.size()));
  }
  symbols_.resize(program.symbol_count, kUnbound);
  // Reserved in full, since `data_` points into it.
  floats_.reserve(arguments.size());
  data_.reserve(function.arguments.size() + function.results.size());
  for (size_t i = 0; i < arguments.size(); ++i) bind(program.parameters[i], arguments[i]);
  data_.resize(function.arguments.size() + function.results.size());

  integers_.reserve(function.integers.size());
  for (const Index& symbol : function.integers) integers_.push_back(symbols_[ir::symbol_id(symbol)]);
  check_requirements();
  check_overlaps(arguments);
}

void Call::bind(const Parameter& parameter, const Argument& argument) {
  const auto* integer = std::get_if<int64_t>(&argument);
  const auto* array = std::get_if<ArrayRef>(&argument);
  switch (parameter.kind) {
    case Parameter::Kind::Tensor:
      if (array == nullptr) refuse<TypeError>(parameter, "expected a tensor, not ", describe(argument));
      bind(parameter, *array);
      break;
    case Parameter::Kind::Integer:
      if (integer == nullptr) refuse<TypeError>(parameter, "expected an integer, not ", describe(argument));
      symbols_[ir::symbol_id(parameter.symbol)] = *integer;
      break;
    case Parameter::Kind::Float:
      if (array != nullptr) refuse<TypeError>(parameter, "expected a float, not ", describe(argument));
      data_.push_back(&floats_.emplace_back(integer != nullptr ? static_cast<double>(*integer)
                                                               : std::get<double>(argument)));
      break;
  }
}

void Call::bind(const Parameter& parameter, const ArrayRef& array) {
  const ir::Array& declared = *parameter.array;
  if (array.dtype != declared.dtype)
    refuse<TypeError>(parameter, "expected ", declared.dtype, ", not ", array.dtype);
  if (length(array.shape) != declared.rank()) {
    refuse<ValueError>(parameter, "expected rank ", declared.rank(), ", not ", array.shape.size());
  }
  if (parameter.written && !array.writable)
    refuse<ValueError>(parameter, "the kernel writes to it, but it is read-only");
  const Extents strides = checked_strides(parameter, array);

  for (int axis = 0; axis < declared.rank(); ++axis) {
    const int64_t size = array.shape[axis];
    std::optional<int64_t> expected = declared.shape[axis].constant();
    if (!expected) {
      int64_t& bound = symbols_[ir::symbol_id(declared.shape[axis])];
      if (bound == kUnbound) bound = size;
      expected = bound;
    }
    if (size != *expected) refuse_size(program_, parameter, axis, size, *expected);

    // A stride that no element depends on may be anything.
    const bool matters = size > 1 && !contains(array.shape, 0);
    if (!declared.strides[axis].constant()) {
      symbols_[ir::symbol_id(declared.strides[axis])] = matters ? strides[axis] : 0;
    } else if (matters && strides[axis] != 1) {
      refuse<ValueError>(parameter, "axis ", axis, " was declared to have stride 1, not ", strides[axis]);
    }
  }
  data_.push_back(const_cast<void*>(array.data));
}

void Call::check_requirements() const {
  for (const ir::Requirement& requirement : program_.function.requirements) {
    if (evaluate(requirement.at_most_zero) <= 0) continue;
    const auto show = Match{[](const std::string& words) { return words; },
                            [&](const Index& index) { return text(evaluate(index)); }};
    throw ValueError(join(requirement.message, "", [&](const auto& part) { return std::visit(show, part); }) +
                     suffix(requirement.location));
  }
  for (const auto& [shape, location] : program_.shapes) {
    ElementCount count;
    if (std::ranges::all_of(shape, [&](const Index& size) { return count.multiply(evaluate(size)); }))
      continue;
    throw ValueError(text(join(shape, " x ", [&](const Index& size) { return text(evaluate(size)); }),
                          " elements are too many: ", kElementLimit, suffix(location)));
  }
}

void Call::check_overlaps(std::span<const Argument> arguments) const {
  const std::vector<Parameter>& parameters = program_.parameters;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!parameters[i].written) continue;
    const auto& written = std::get<ArrayRef>(arguments[i]);
    for (size_t j = 0; j < arguments.size(); ++j) {
      const auto* other = std::get_if<ArrayRef>(&arguments[j]);
      if (other == nullptr || (j < i && parameters[j].written)) continue;
      const Overlap found = i == j ? overlap_with_itself(written) : overlap(written, *other);
      if (found == Overlap::No) continue;
      refuse<ValueError>(parameters[i], "the kernel writes to it, but it ",
                         found == Overlap::Yes ? "overlaps " : "may overlap ",
                         i == j ? "itself" : parameters[j].name, "; pass a copy");
    }
  }
}

int64_t Call::evaluate(const Index& index) const {
  const auto constant = index.constant();
  return constant ? *constant : ir::evaluate(index, symbols_);
}

Extents Call::result_shape(int result) const {
  Extents shape;
  for (const Index& size : program_.function.results[result]->shape) shape.push_back(evaluate(size));
  return shape;
}

size_t Call::result_bytes(int result) const {
  size_t bytes = item_size(result_dtype(result));
  for (const Index& size : program_.function.results[result]->shape) bytes *= evaluate(size);
  return bytes;
}

void Call::run() const {
  if (program_.checked) return interpret();
  if (const auto failure = runtime::call(program_.entry(), data_.data(), integers_.data())) {
    throw_failure(program_.function.failures.at(failure->number), failure->values);
  }
}

void Call::interpret() const {
  tilewright::interpret(program_.function, data_, integers_, program_.checked ? Checks::On : Checks::Off);
}

}  // namespace tilewright::jit
