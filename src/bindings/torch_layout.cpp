#include "bindings/torch_layout.h"

#include <dlfcn.h>

#include <filesystem>

#include "bindings/gil.h"
#include "bindings/torch_modes.h"

namespace tilewright::bindings {
namespace {

using Word = TorchLayout::Word;
using namespace nb::literals;

const Word* follow(const void* object, int position) {
  return static_cast<const Word* const*>(object)[position];
}

// -1 if it is not among the first few.
int position_of(const void* object, nb::handle value, int few) {
  const auto* words = static_cast<const Word*>(object);
  const Word* found = std::find(words, words + few, nb::cast<Word>(value));
  return found == words + few ? -1 : static_cast<int>(found - words);
}

class Experiment {
 public:
  std::optional<TorchLayout> run() {
    if (!locate() || !notices_changes()) return std::nullopt;
    while (layout_.rank < 6 && notices_strides(layout_.rank + 1)) ++layout_.rank;
    return layout_;
  }

 private:
  [[nodiscard]] nb::object sample() const {
    const nb::object memory =
        torch_.attr("empty")(1000, "dtype"_a = torch_.attr("float32"), "device"_a = "cpu");
    return memory.attr("as_strided")(nb::make_tuple(3, 5), nb::make_tuple(40, 2), 7).attr("detach")();
  }

  bool locate() {
    const nb::object tensor = sample();
    const nb::object storage = tensor.attr("untyped_storage")();
    layout_.impl = position_of(tensor.ptr(), nb::object(tensor.attr("_cdata")), 5);
    if (layout_.impl < 0) return false;
    const Word* impl = follow(tensor.ptr(), layout_.impl);
    layout_.storage = position_of(impl, nb::object(storage.attr("_cdata")), 8);
    if (layout_.storage < 0) return false;
    const nb::object keys = torch_.attr("_C").attr("_dispatch_keys")(tensor).attr("raw_repr")();
    layout_.words = 1 + position_of(impl + layout_.storage, keys, TorchLayout::kMostWords);
    layout_.data = position_of(follow(impl, layout_.storage), storage.attr("data_ptr")(), 8);

    return layout_.words > 0 && layout_.data >= 0 &&
           look_up(layout_.requires_grad, "libc10.so", "_ZNK3c1010TensorImpl13requires_gradEv") &&
           look_up(layout_.bump_version, "libtorch_cpu.so",
                   "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
  }

  template <class Function>
  bool look_up(Function*& function, const char* library, const char* symbol) const {
    const std::filesystem::path file = nb::cast<nb::str>(torch_.attr("__file__")).c_str();
    void* loaded = dlopen((file.parent_path() / "lib" / library).c_str(), RTLD_LAZY | RTLD_NOLOAD);
    function = loaded ? reinterpret_cast<Function*>(dlsym(loaded, symbol)) : nullptr;
    return function != nullptr;
  }

  template <class Change>
  [[nodiscard]] bool notices(const nb::object& tensor, const Change& change) const {
    const auto state = TensorState::of(tensor, layout_);
    if (!state || !state->holds(layout_)) return false;
    change(tensor);
    return !state->holds(layout_);
  }

  [[nodiscard]] bool notices_changes() const {
    const auto restride = [](int size, int offset) {
      return [=](nb::handle x) {
        x.attr("as_strided_")(nb::make_tuple(3, size), nb::make_tuple(40, 2), offset);
      };
    };
    return notices(sample(), restride(4, 7)) && notices(sample(), restride(5, 8)) &&
           notices(sample(), [&](nb::handle x) { x.attr("data") = x.attr("view")(torch_.attr("int32")); }) &&
           notices(sample(), [&](nb::handle x) { x.attr("data") = sample(); }) &&
           notices(sample(), [](nb::handle x) { x.attr("untyped_storage")().attr("resize_")(8000); });
  }

  [[nodiscard]] bool notices_strides(int rank) const {
    nb::list sizes;
    nb::list strides;
    for (int axis = 0; axis < rank; ++axis) {
      sizes.append(2);
      strides.append(2);
    }
    return notices(sample().attr("as_strided")(sizes, strides).attr("detach")(), [&](nb::handle x) {
      strides[rank - 1] = 3;
      x.attr("as_strided_")(sizes, strides);
    });
  }

  nb::object torch_ = import_module("torch");
  TorchLayout layout_;
};

}  // namespace

const TorchLayout* TorchLayout::find() {
  // Not a static's initialiser, whose lock would deadlock with the GIL. Threads that race find the same.
  static bool is_known = false;
  static std::optional<TorchLayout> layout;
  if (!is_known) {
    const DynamoPaused paused;
    try {
      const auto found = Experiment().run();
      if (!is_known) layout = found;
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
    }
    is_known = true;
  }
  return layout ? &*layout : nullptr;
}

std::optional<TensorState> TensorState::of(nb::handle tensor, const TorchLayout& layout) {
  TensorState state;
  state.object_ = tensor.ptr();
  state.type_ = Py_TYPE(tensor.ptr());
  state.impl_ = follow(tensor.ptr(), layout.impl);
  state.storage_ = follow(state.impl_, layout.storage);
  if (!state.storage_) return std::nullopt;
  std::copy_n(state.impl_ + layout.storage, layout.words, state.words_.begin());
  std::copy_n(state.storage_ + layout.data, TorchLayout::kDataWords, state.data_.begin());
  return state;
}

}  // namespace tilewright::bindings
