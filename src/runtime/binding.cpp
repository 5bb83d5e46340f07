#include "runtime/binding.h"

#include <cmath>

#include "runtime/partial_binding.h"
#include "support/support.h"

namespace tilewright::runtime {
namespace {

template <class Kind, class... Parts>
[[noreturn, gnu::cold]] void refuse(std::string_view name, const Parts&... parts) {
  throw Kind(text(name, ": ", parts...));
}

std::string_view describe(const Argument& argument) {
  constexpr std::array kKinds = {"a tensor", "an integer", "a float"};
  return kKinds[argument.index()];
}

// What holds for an array whatever its parameter: that its offsets fit in 64 bits, and that it can be read.
Extents checked_strides(std::string_view name, const ArrayRef& array, bool written) {
  ElementCount count;
  for (const int64_t size : array.shape) {
    if (size < 0) refuse<ValueError>(name, "a size cannot be negative, but is ", size);
    if (!count.multiply(size)) refuse<ValueError>(name, "it is too large: ", kElementLimit);
  }
  const Extents strides = strides_of(array);
  if (strides.size() != array.shape.size()) {
    refuse<ValueError>(name, "it has ", array.shape.size(), " sizes but ", strides.size(), " strides");
  }
  if (contains(array.shape, 0)) return strides;

  double span = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    span += static_cast<double>(array.shape[axis] - 1) * std::abs(static_cast<double>(strides[axis]));
  }
  if (span > static_cast<double>(kMaxElements))
    refuse<ValueError>(name, "its strides reach beyond any memory");
  if (array.data == nullptr) refuse<ValueError>(name, "its data is null");
  // Loads work at any address, and weights that are mapped from a checkpoint can lie at any.
  if (written && (reinterpret_cast<uintptr_t>(array.data) & (item_size(array.dtype) - 1)) != 0) {
    refuse<ValueError>(name, "its data is not aligned to ", item_size(array.dtype), " bytes; pass a copy");
  }
  return strides;
}

[[noreturn, gnu::cold]] void refuse_size(const Signature& signature, const Parameter& parameter, int axis,
                                         int64_t given, int64_t expected) {
  const Dimension& dim = parameter.dims[axis];
  if (dim.size_slot < 0) {
    refuse<ValueError>(parameter.name, "axis ", axis, dim.name.empty() ? "" : text(" (", dim.name, ")"),
                       " must have size ", expected, ", not ", given);
  }
  const auto first = std::ranges::find_if(signature.parameters, [&](const Parameter& other) {
    return std::ranges::count(other.dims, dim.size_slot, &Dimension::size_slot) > 0;
  });
  refuse<ValueError>(parameter.name, "dimension ", dim.name, " is ", given, " at axis ", axis, ", but ",
                     expected, " in ", first->name);
}

void check_overlap(std::string_view name, Overlap found, std::string_view other_name) {
  if (found == Overlap::No) return;
  refuse<ValueError>(name, "the kernel writes to it, but it ",
                     found == Overlap::Yes ? "overlaps " : "may overlap ", other_name, "; pass a copy");
}

// `parameter(i)` is that of argument i.
template <class ParameterOf>
void check_overlaps(std::span<const Argument> arguments, const ParameterOf& parameter,
                    std::pmr::memory_resource* memory) {
  Footprints written(memory);
  int count = 0;
  for (int i = 0; i < length(arguments); ++i) {
    if (!parameter(i).written) continue;
    check_overlap(parameter(i).name, overlap_with_itself(std::get<ArrayRef>(arguments[i])), "itself");
    written.add(std::get<ArrayRef>(arguments[i]), i);
    ++count;
  }
  if (count == 0) return;
  written.sort();
  for (int j = 0; j < length(arguments); ++j) {
    const auto* other = std::get_if<ArrayRef>(&arguments[j]);
    if (other == nullptr || (parameter(j).written && count == 1)) continue;
    written.for_each_near(*other, [&](int i) {
      if (j > i || !parameter(j).written)
        check_apart(parameter(i).name, std::get<ArrayRef>(arguments[i]), parameter(j).name, *other);
    });
  }
}

}  // namespace

Binding::Binding(const Signature& signature, std::span<const Argument> arguments) : signature_(signature) {
  if (arguments.size() != signature.parameters.size()) {
    throw TypeError(text(signature.name, "(",
                         join(signature.parameters, ", ", [](const auto& p) { return p.name; }), ") takes ",
                         signature.parameters.size(), " arguments, not ", arguments.size()));
  }
  slots_.resize(signature.integers.empty() ? 0 : signature.integers.back() + 1, kUnbound);
  // Reserved in full, since `data_` points into it.
  floats_.reserve(arguments.size());
  data_.reserve(arguments.size() + signature.results);
  for (size_t i = 0; i < arguments.size(); ++i) bind(signature.parameters[i], arguments[i]);
  data_.resize(data_.size() + signature.results);
  gather_integers();
  check_overlaps(arguments, [&](int i) -> const Parameter& { return signature.parameters[i]; }, &memory_);
}

Binding::Binding(const PartialBinding& bound, std::span<const Argument> rest) : signature_(bound.signature) {
  if (rest.size() != bound.open.size()) internal_error("a partial binding got other arguments than it lacks");
  const auto parameter = [&](int i) -> const Parameter& {
    return signature_.parameters[bound.open[i].parameter];
  };
  slots_.assign(bound.slots.begin(), bound.slots.end());
  floats_.reserve(rest.size());
  data_.reserve(bound.data.size() + 1);
  data_.assign(bound.data.begin(), bound.data.end());
  for (int i = 0; i < length(rest); ++i) {
    bind(parameter(i), rest[i]);
    if (parameter(i).kind == Parameter::Kind::Integer) continue;
    data_[bound.open[i].data] = data_.back();
    data_.pop_back();
  }
  gather_integers();
  check_overlaps(rest, parameter, &memory_);
  for (int i = 0; i < length(rest); ++i) {
    if (const auto* array = std::get_if<ArrayRef>(&rest[i])) bound.check_apart_from(parameter(i), *array);
  }
}

void Binding::gather_integers() {
  integers_.resize(signature_.integers.size());
  std::ranges::transform(signature_.integers, integers_.begin(), [&](int slot) { return slots_[slot]; });
}

void Binding::bind(const Parameter& parameter, const Argument& argument) {
  const auto* integer = std::get_if<int64_t>(&argument);
  const auto* array = std::get_if<ArrayRef>(&argument);
  switch (parameter.kind) {
    case Parameter::Kind::Tensor:
      if (array == nullptr) refuse<TypeError>(parameter.name, "expected a tensor, not ", describe(argument));
      bind(parameter, *array);
      break;
    case Parameter::Kind::Integer:
      if (integer == nullptr)
        refuse<TypeError>(parameter.name, "expected an integer, not ", describe(argument));
      slots_[parameter.slot] = *integer;
      break;
    case Parameter::Kind::Float:
      if (array != nullptr) refuse<TypeError>(parameter.name, "expected a float, not ", describe(argument));
      data_.push_back(&floats_.emplace_back(integer != nullptr ? static_cast<double>(*integer)
                                                               : std::get<double>(argument)));
      break;
  }
}

void Binding::bind(const Parameter& parameter, const ArrayRef& array) {
  if (array.dtype != parameter.dtype)
    refuse<TypeError>(parameter.name, "expected ", name(parameter.dtype), ", not ", name(array.dtype));
  if (array.shape.size() != parameter.dims.size()) {
    refuse<ValueError>(parameter.name, "expected rank ", parameter.dims.size(), ", not ", array.shape.size());
  }
  if (parameter.written && !array.writable)
    refuse<ValueError>(parameter.name, "the kernel writes to it, but it is read-only");
  const Extents strides = checked_strides(parameter.name, array, parameter.written);

  for (int axis = 0; axis < length(parameter.dims); ++axis) {
    const Dimension& dim = parameter.dims[axis];
    const int64_t size = array.shape[axis];
    if (dim.size_slot >= 0 && slots_[dim.size_slot] == kUnbound) slots_[dim.size_slot] = size;
    const int64_t expected = dim.size_slot < 0 ? dim.size : slots_[dim.size_slot];
    if (size != expected) refuse_size(signature_, parameter, axis, size, expected);

    // A stride that no element depends on may be anything.
    const bool matters = size > 1 && !contains(array.shape, 0);
    if (dim.stride_slot >= 0) {
      slots_[dim.stride_slot] = matters ? strides[axis] : 0;
    } else if (matters && strides[axis] != 1) {
      refuse<ValueError>(parameter.name, "axis ", axis, " was declared to have stride 1, not ",
                         strides[axis]);
    }
  }
  data_.push_back(const_cast<void*>(array.data));
}

bool Binding::is_within(std::span<const SizeRange> ranges) const {
  return std::ranges::all_of(ranges, [&](const SizeRange& range) {
    return range.low <= slots_[range.slot] && slots_[range.slot] <= range.high;
  });
}

void check_result(std::string_view name, const ArrayRef& array, DType dtype, const Extents& shape) {
  if (array.dtype != dtype)
    refuse<TypeError>(name, "expected ", tilewright::name(dtype), ", not ", tilewright::name(array.dtype));
  if (array.shape != shape)
    refuse<ValueError>(name, "expected shape (", join(shape), "), not (", join(array.shape), ")");
  if (!array.writable) refuse<ValueError>(name, "it is read-only");
  const Extents strides = checked_strides(name, array, true);
  const Extents dense = strides_of({.shape = shape});
  for (size_t axis = 0; axis < shape.size() && !contains(shape, 0); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis])
      refuse<ValueError>(name, "a result must be row-major, with no gaps");
  }
}

void check_apart(std::string_view name, const ArrayRef& written, std::string_view other_name,
                 const ArrayRef& other) {
  check_overlap(name, overlap(written, other), other_name);
}

void refuse_elements(std::span<const int64_t> shape, std::string_view where) {
  throw ValueError(text(join(shape, " x "), " elements are too many: ", kElementLimit, where));
}

}  // namespace tilewright::runtime
