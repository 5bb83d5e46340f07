#include "bindings/numpy.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <bit>

#include "ir/function.h"
#include "runtime/memory.h"

namespace tilewright::bindings {

void refuse_dtype(std::string_view parameter, nb::handle dtype) {
  const std::string names = join(kDTypes, ", ", std::mem_fn(&DTypeTraits::name));
  refuse<TypeError>(parameter, "has dtype ", nb::str(dtype).c_str(), ", which is not one of ", names);
}

void check_rank(std::string_view parameter, size_t rank) {
  if (rank > ir::kMaxArgumentRank)
    refuse<ValueError>(parameter, "has ", rank, " axes; the limit is ", ir::kMaxArgumentRank);
}

namespace numpy {
namespace {

// From this size on, fresh pages cost more than a kernel, and the runtime has used ones.
constexpr size_t kPooledBytes = 1 << 20;

std::array<PyArray_Descr*, kDTypeCount> descriptors;

bool is_masked(nb::handle array) {
  return !PyArray_CheckExact(array.ptr()) &&
         nb::isinstance(array, nb::module_::import_("numpy.ma").attr("MaskedArray"));
}

struct Block {
  explicit Block(size_t bytes) : data(runtime::allocate(bytes)), bytes(bytes) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { runtime::release(data, bytes); }

  void* data;
  size_t bytes;
};

}  // namespace

void load() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::module_::import_("ml_dtypes");  // which teaches NumPy the names of its types, such as bfloat16
  for (int i = 0; i < kDTypeCount; ++i) {
    const std::string_view spelling = name(static_cast<DType>(i));
    if (!PyArray_DescrConverter(nb::str(spelling.data(), spelling.size()).ptr(), &descriptors[i])) {
      throw nb::python_error();
    }
  }
}

bool is_array(nb::handle object) { return PyArray_Check(object.ptr()); }
bool is_scalar(nb::handle object) { return PyArray_IsScalar(object.ptr(), Generic); }
bool is_dtype(nb::handle object) { return PyArray_DescrCheck(object.ptr()); }

nb::handle dtype(DType dtype) { return reinterpret_cast<PyObject*>(descriptors[static_cast<int>(dtype)]); }

std::optional<DType> element_type(nb::handle dtype) {
  auto* descriptor = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
  const auto* found = std::ranges::find(descriptors, descriptor);
  if (found == descriptors.end()) {
    // An equal dtype may be another object: long long's, or one that was unpickled.
    found =
        std::ranges::find_if(descriptors, [&](auto* ours) { return PyArray_EquivTypes(ours, descriptor); });
  }
  if (found == descriptors.end()) return std::nullopt;
  return static_cast<DType>(found - descriptors.begin());
}

ArrayRef view(nb::handle object, std::string_view parameter) {
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  if (is_masked(object)) {
    refuse<TypeError>(parameter, "is a masked array: pass its data and its mask apart, and use where=");
  }
  if (PyArray_ISBYTESWAPPED(array)) {
    refuse<TypeError>(parameter, "is byte-swapped: convert it with .astype(x.dtype.newbyteorder())");
  }
  const nb::handle descriptor = reinterpret_cast<PyObject*>(PyArray_DESCR(array));
  const auto type = element_type(descriptor);
  if (!type) refuse_dtype(parameter, descriptor);
  if (!PyArray_ISALIGNED(array)) refuse<ValueError>(parameter, "is not aligned to its elements: pass a copy");
  check_rank(parameter, PyArray_NDIM(array));

  ArrayRef ref{.data = PyArray_DATA(array), .dtype = *type, .writable = PyArray_ISWRITEABLE(array) != 0};
  const int shift = std::countr_zero(static_cast<size_t>(PyArray_ITEMSIZE(array)));
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    ref.shape.push_back(PyArray_DIM(array, axis));
    ref.strides.push_back(PyArray_STRIDE(array, axis) >> shift);
  }
  return ref;
}

ArrayState::ArrayState(nb::handle array) : array_(array.ptr()) {
  auto* fields = reinterpret_cast<PyArrayObject*>(array_);
  data_ = PyArray_DATA(fields);
  descriptor_ = nb::borrow(reinterpret_cast<PyObject*>(PyArray_DESCR(fields)));
  flags_ = PyArray_FLAGS(fields);
  rank_ = std::min(PyArray_NDIM(fields), Extents::kCapacity);
  for (int axis = 0; axis < rank_; ++axis)
    axes_[axis] = {PyArray_DIM(fields, axis), PyArray_STRIDE(fields, axis)};
}

bool ArrayState::holds() const {
  auto* fields = reinterpret_cast<PyArrayObject*>(array_);
  if (PyArray_DATA(fields) != data_ || PyArray_FLAGS(fields) != flags_ || PyArray_NDIM(fields) != rank_ ||
      !descriptor_.is(reinterpret_cast<PyObject*>(PyArray_DESCR(fields)))) {
    return false;
  }
  for (int axis = 0; axis < rank_; ++axis) {
    if (axes_[axis].size != PyArray_DIM(fields, axis) || axes_[axis].stride != PyArray_STRIDE(fields, axis))
      return false;
  }
  return true;
}

bool ArrayState::all_hold(std::span<const ArrayState> states) {
  return std::ranges::all_of(states, [](const ArrayState& state) { return state.holds(); });
}

std::pair<nb::object, void*> empty(DType type, const Extents& shape, size_t bytes) {
  nb::object owner;
  void* data = nullptr;
  if (bytes >= kPooledBytes) {
    auto block = std::make_unique<Block>(bytes);
    owner = nb::capsule(block.get(), [](void* owned) noexcept { delete static_cast<Block*>(owned); });
    data = block.release()->data;
  }
  std::array<npy_intp, ir::kMaxArgumentRank> sizes{};
  std::ranges::copy(shape, sizes.begin());
  auto* descriptor = reinterpret_cast<PyArray_Descr*>(dtype(type).inc_ref().ptr());
  nb::object result = checked(PyArray_NewFromDescr(&PyArray_Type, descriptor, length(shape), sizes.data(),
                                                   nullptr, data, data ? NPY_ARRAY_CARRAY : 0, nullptr));
  auto* array = reinterpret_cast<PyArrayObject*>(result.ptr());
  if (owner && PyArray_SetBaseObject(array, owner.release().ptr()) < 0) throw nb::python_error();
  return {std::move(result), PyArray_DATA(array)};
}

}  // namespace numpy
}  // namespace tilewright::bindings
