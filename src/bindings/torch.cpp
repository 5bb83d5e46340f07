#include "bindings/torch.h"

#include <filesystem>

#include "runtime/openmp.h"

namespace tilewright::bindings {
namespace {

// Interned, which makes a look-up several times faster.
struct Names {
  static PyObject* intern(const char* name) { return PyUnicode_InternFromString(name); }

  PyObject* torch = intern("torch");
  PyObject* data_ptr = intern("data_ptr");
  PyObject* dtype = intern("dtype");
  PyObject* is_cpu = intern("is_cpu");
  PyObject* is_neg = intern("is_neg");
  PyObject* layout = intern("layout");
  PyObject* requires_grad = intern("requires_grad");
  PyObject* shape = intern("shape");
  PyObject* stride = intern("stride");
  PyObject* view = intern("view");
};

const Names& names() {
  static const Names instance;
  return instance;
}

nb::object get(nb::handle object, PyObject* name) { return checked(PyObject_GetAttr(object.ptr(), name)); }
nb::object call(nb::handle object, PyObject* name) {
  return checked(PyObject_CallMethodNoArgs(object.ptr(), name));
}

Extents extents(nb::handle sizes, std::string_view parameter) {
  const auto tuple = nb::cast<nb::tuple>(sizes);
  check_rank(parameter, tuple.size());
  Extents result;
  for (const nb::handle size : tuple) result.push_back(nb::cast<int64_t>(size));
  return result;
}

// Nested and fake tensors raise when asked for what plain ones have.
template <class Read>
void reading_plain(std::string_view parameter, Read read) {
  try {
    read();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    refuse<TypeError>(parameter, "is not a plain tensor in memory: ", nb::str(error.value()).c_str());
  }
}

bool fully_imported(nb::handle module) {
  const nb::object spec = nb::getattr(module, "__spec__", nb::none());
  return nb::hasattr(module, "from_numpy") && !nb::getattr(spec, "_initializing", nb::none()).is(Py_True);
}

}  // namespace

Torch::Torch(nb::handle torch)
    : tensor_type_(torch.attr("Tensor")),
      strided_(torch.attr("strided")),
      from_numpy_(torch.attr("from_numpy")),
      is_grad_enabled_(torch.attr("is_grad_enabled")),
      increment_version_(torch.attr("autograd").attr("graph").attr("increment_version")) {
  for (int i = 0; i < kDTypeCount; ++i) dtypes_[i] = torch.attr(text(name(static_cast<DType>(i))).c_str());
  const std::filesystem::path file = nb::cast<nb::str>(torch.attr("__file__")).c_str();
  runtime::borrow_openmp((file.parent_path() / "lib" / "libtorch_cpu.so").c_str());
}

const Torch* Torch::loaded() {
  static const Torch* instance = nullptr;  // never destroyed: Python is gone by then
  if (!instance) {
    const nb::handle module = PyDict_GetItem(PyImport_GetModuleDict(), names().torch);
    if (module && fully_imported(module)) instance = new Torch(module);
  }
  return instance;
}

bool Torch::is_tensor(nb::handle object) const {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr()));
}

bool Torch::is_on_cpu(nb::handle tensor) { return get(tensor, names().is_cpu).is(Py_True); }

void Torch::check_readable(nb::handle tensor, std::string_view parameter) const {
  if (call(tensor, names().is_neg).is(Py_True)) {
    refuse<ValueError>(parameter, "is a lazily negated view: pass .resolve_neg()");
  }
  if (get(tensor, names().requires_grad).is(Py_True) && is_grad_enabled_().is(Py_True)) {
    refuse<ValueError>(parameter, "requires grad, but kernels have no gradients: call it under ",
                       "torch.no_grad(), or pass .detach()");
  }
}

ArrayRef Torch::layout(nb::handle tensor, std::string_view parameter) const {
  if (const nb::object layout = get(tensor, names().layout); !layout.is(strided_)) {
    refuse<TypeError>(parameter, "has layout ", nb::str(layout).c_str(), ": pass a dense tensor");
  }
  const nb::object dtype = get(tensor, names().dtype);
  const auto* found = std::ranges::find(dtypes_, dtype.ptr(), [](const auto& ours) { return ours.ptr(); });
  if (found == dtypes_.end()) refuse_dtype(parameter, dtype);
  ArrayRef ref{.dtype = static_cast<DType>(found - dtypes_.begin()), .writable = true};
  reading_plain(parameter, [&] { ref.shape = extents(get(tensor, names().shape), parameter); });
  return ref;
}

ArrayRef Torch::view(nb::handle tensor, std::string_view parameter) const {
  ArrayRef ref = layout(tensor, parameter);
  check_readable(tensor, parameter);
  reading_plain(parameter, [&] {
    ref.strides = extents(call(tensor, names().stride), parameter);
    ref.data = PyLong_AsVoidPtr(call(tensor, names().data_ptr).ptr());
  });
  if (!ref.data && !contains(ref.shape, 0))
    refuse<TypeError>(parameter, "is a tensor with no data in memory");
  return ref;
}

std::pair<nb::object, void*> Torch::empty(DType dtype, const Extents& shape, size_t bytes) const {
  // from_numpy does not know ml_dtypes, so those travel as integers.
  const DType carrier = dtype == DType::BFloat16       ? DType::Int16
                        : dtype == DType::Float8E4M3FN ? DType::Int8
                                                       : dtype;
  const auto [array, data] = numpy::empty(carrier, shape, bytes);
  nb::object tensor = from_numpy_(array);
  if (carrier != dtype) {
    tensor = checked(
        PyObject_CallMethodOneArg(tensor.ptr(), names().view, dtypes_[static_cast<int>(dtype)].ptr()));
  }
  return {std::move(tensor), data};
}

}  // namespace tilewright::bindings
