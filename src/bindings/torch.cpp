#include "bindings/torch.h"

#include <filesystem>

#include "bindings/trees.h"
#include "runtime/openmp.h"

namespace tilewright::bindings {
namespace {

// Memory is seldom mapped this low, but a view of a storage that has none lies at its offset from 0.
constexpr uintptr_t kSuspectAddresses = uintptr_t{1} << 40;

nb::object get(nb::handle tensor, nb::handle property) {
  return checked(Py_TYPE(property.ptr())->tp_descr_get(property.ptr(), tensor.ptr(), nullptr));
}
nb::object call(nb::handle tensor, nb::handle method) {
  return checked(PyObject_CallOneArg(method.ptr(), tensor.ptr()));
}

Extents extents(nb::handle sizes, std::string_view parameter) {
  const auto tuple = nb::cast<nb::tuple>(sizes);
  check_rank(parameter, tuple.size());
  Extents result;
  for (const nb::handle size : tuple) result.push_back(nb::cast<int64_t>(size));
  return result;
}

// As PyTorch has them, an empty axis counting as 1.
Extents row_major_strides(const Extents& shape) {
  std::array<int64_t, Extents::kCapacity> strides{};
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  return {std::span<const int64_t>(strides.data(), shape.size())};
}

nb::object as_tuple(const Extents& items) {
  nb::object tuple = checked(PyTuple_New(length(items)));
  for (int i = 0; i < length(items); ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, checked(PyLong_FromLongLong(items[i])).release().ptr());
  return tuple;
}

bool fully_imported(nb::handle module) {
  const nb::object spec = nb::getattr(module, "__spec__", nb::none());
  return nb::hasattr(module, "from_numpy") && !nb::getattr(spec, "_initializing", nb::none()).is(Py_True);
}

}  // namespace

Torch::Accessors::Accessors(nb::handle type)
    : data_ptr(type.attr("data_ptr")),
      dtype(type.attr("dtype")),
      is_cpu(type.attr("is_cpu")),
      is_neg(type.attr("is_neg")),
      requires_grad(type.attr("requires_grad")),
      shape(type.attr("shape")),
      stride(type.attr("stride")) {}

Torch::Torch(nb::handle torch)
    : of_(torch.attr("_C").attr("TensorBase")),
      tensor_type_(torch.attr("Tensor")),
      strided_(torch.attr("strided")),
      // Inductor's way to allocate: a third of the time of torch.empty, and blind to the default device.
      empty_strided_(torch.attr("_C").attr("_dynamo").attr("guards").attr("_empty_strided_cpu")),
      is_grad_enabled_(torch.attr("is_grad_enabled")),
      increment_version_(torch.attr("autograd").attr("graph").attr("increment_version")),
      modes_(torch),
      pool_(torch) {
  for (int i = 0; i < kDTypeCount; ++i) dtypes_[i] = torch.attr(text(name(static_cast<DType>(i))).c_str());
  const std::filesystem::path file = nb::cast<nb::str>(torch.attr("__file__")).c_str();
  // That is at::get_num_threads. OpenMP's own count misses torch.set_num_threads on a new thread.
  runtime::borrow_openmp((file.parent_path() / "lib" / "libtorch_cpu.so").c_str(),
                         "_ZN2at15get_num_threadsEv");
}

const Torch* Torch::loaded() {
  static const Torch* instance = nullptr;  // never destroyed: Python is gone by then
  if (!instance) {
    static PyObject* const name = PyUnicode_InternFromString("torch");
    const nb::handle module = PyDict_GetItemWithError(PyImport_GetModuleDict(), name);
    if (module && fully_imported(module)) instance = new Torch(module);
  }
  return instance;
}

bool Torch::is_tensor(nb::handle object) const {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr()));
}

bool Torch::must_see(std::span<PyObject* const> values, bool has_tensor) const {
  const auto overrides = [&](nb::handle leaf) {
    if (!is_tensor(leaf)) return false;
    has_tensor = true;
    return modes_.is_overriding(leaf);
  };
  for (const nb::handle value : values) {
    if (container_of(value) == Container::No ? overrides(value) : any_leaf(value, overrides)) return true;
  }
  return has_tensor && modes_.are_active();
}

bool Torch::is_grad_enabled() const { return is_grad_enabled_().is(Py_True); }

bool Torch::is_on_cpu(nb::handle tensor) { return get(tensor, loaded()->of_.is_cpu).is(Py_True); }

void Torch::check_readable(nb::handle tensor, std::string_view parameter) const {
  if (call(tensor, of_.is_neg).is(Py_True)) {
    refuse<ValueError>(parameter, "is a lazily negated view: pass .resolve_neg()");
  }
  if (get(tensor, of_.requires_grad).is(Py_True) && is_grad_enabled()) {
    refuse<ValueError>(parameter, "requires grad, but kernels have no gradients: call it under ",
                       "torch.no_grad(), or pass .detach()");
  }
}

void Torch::check_dense(nb::handle tensor, std::string_view parameter) const {
  if (const nb::object layout = tensor.attr("layout"); !layout.is(strided_)) {
    refuse<TypeError>(parameter, "has layout ", nb::str(layout).c_str(), ": pass a dense tensor");
  }
}

// Sparse and nested tensors, and those of torch.func, raise when asked for what plain ones have.
ArrayRef Torch::read(nb::handle tensor, std::string_view parameter, bool with_memory) const {
  const nb::object dtype = get(tensor, of_.dtype);
  const auto* found = std::ranges::find(dtypes_, dtype.ptr(), [](const auto& ours) { return ours.ptr(); });
  if (found == dtypes_.end()) refuse_dtype(parameter, dtype);
  ArrayRef ref{.dtype = static_cast<DType>(found - dtypes_.begin()), .writable = true};
  try {
    ref.shape = extents(get(tensor, of_.shape), parameter);
    if (!with_memory) return ref;
    ref.strides = extents(call(tensor, of_.stride), parameter);
    ref.data = PyLong_AsVoidPtr(call(tensor, of_.data_ptr).ptr());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    check_dense(tensor, parameter);
    refuse<TypeError>(parameter, "is not a plain tensor in memory: ", nb::str(error.value()).c_str());
  }
  return ref;
}

ArrayRef Torch::layout(nb::handle tensor, std::string_view parameter) const {
  check_dense(tensor, parameter);
  return read(tensor, parameter, false);
}

ArrayRef Torch::view(nb::handle tensor, std::string_view parameter) const {
  if (modes_.overrides_dispatch(tensor)) {
    refuse<TypeError>(parameter, "is not a plain tensor in memory, but a ", Py_TYPE(tensor.ptr())->tp_name);
  }
  const ArrayRef ref = read(tensor, parameter, true);
  check_readable(tensor, parameter);
  const auto address = reinterpret_cast<uintptr_t>(ref.data);
  if (address < kSuspectAddresses && !contains(ref.shape, 0) &&
      address == nb::cast<uintptr_t>(tensor.attr("storage_offset")()) * item_size(ref.dtype)) {
    refuse<TypeError>(parameter, "is a tensor with no data in memory");
  }
  return ref;
}

std::pair<nb::object, void*> Torch::empty(DType dtype, const Extents& shape, size_t bytes) const {
  const nb::object sizes = as_tuple(shape);
  const nb::object strides = as_tuple(row_major_strides(shape));
  nb::object tensor;
  if (bytes < StoragePool::kLeastBytes) {
    tensor = uninitialised(dtype, sizes, strides);
  } else {
    tensor = uninitialised(dtype, as_tuple({}), as_tuple({}));
    tensor.attr("set_")(pool_.take(bytes), 0, sizes, strides);
  }
  void* data = PyLong_AsVoidPtr(call(tensor, of_.data_ptr).ptr());
  return {std::move(tensor), data};
}

nb::object Torch::uninitialised(DType dtype, nb::handle shape, nb::handle strides) const {
  const std::array arguments{shape.ptr(), strides.ptr(), dtypes_[static_cast<int>(dtype)].ptr()};
  return checked(PyObject_Vectorcall(empty_strided_.ptr(), arguments.data(), arguments.size(), nullptr));
}

}  // namespace tilewright::bindings
