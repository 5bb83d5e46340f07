// NumPy's arrays, scalars and dtypes. The only user of its C API.
#pragma once

#include <optional>

#include "bindings/errors.h"
#include "support/dtype_table.h"
#include "tilewright/kernel.h"

namespace tilewright::bindings {

inline constexpr int kDTypeCount = static_cast<int>(kDTypes.size());

// The errors for arguments that no kernel takes, whichever library they are from.
[[noreturn]] void refuse_dtype(std::string_view parameter, nb::handle dtype);
void check_rank(std::string_view parameter, size_t rank);

namespace numpy {

void load();

bool is_array(nb::handle object);
bool is_scalar(nb::handle object);
bool is_dtype(nb::handle object);

nb::handle dtype(DType dtype);
std::optional<DType> element_type(nb::handle dtype);

ArrayRef view(nb::handle array, std::string_view parameter);

// All that `view` reads of an array, which must outlive it.
class ArrayState {
 public:
  explicit ArrayState(nb::handle array);

  // Whether none has changed.
  static bool all_hold(std::span<const ArrayState> states);

 private:
  struct Axis {
    int64_t size;
    int64_t stride;
  };

  [[nodiscard]] bool holds() const;

  PyObject* array_;
  const void* data_;
  nb::object descriptor_;  // held, so that no other takes its address
  int flags_;
  int rank_;
  std::array<Axis, Extents::kCapacity> axes_{};
};

// A row-major array of `bytes` bytes with no defined contents, and its data.
std::pair<nb::object, void*> empty(DType dtype, const Extents& shape, size_t bytes);

}  // namespace numpy
}  // namespace tilewright::bindings

// In Python, a DType is NumPy's dtype.
template <>
struct nanobind::detail::type_caster<tilewright::DType> {
  NB_TYPE_CASTER(tilewright::DType, const_name("numpy.dtype"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    namespace numpy = tilewright::bindings::numpy;
    const auto found = numpy::is_dtype(source) ? numpy::element_type(source) : std::nullopt;
    if (found) value = *found;
    return found.has_value();
  }
  static handle from_cpp(Value dtype, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return tilewright::bindings::numpy::dtype(dtype).inc_ref();
  }
};
