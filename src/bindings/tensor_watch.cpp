#include "bindings/tensor_watch.h"

namespace tilewright::bindings {

std::optional<TensorWatch> TensorWatch::over(const nb::tuple& tensors) {
  TensorWatch watch;
  const Torch* torch = Torch::loaded();
  for (const nb::handle tensor : tensors) {
    if (numpy::is_array(tensor)) {
      watch.arrays_.emplace_back(tensor);
      continue;
    }
    if (!torch || !torch->is_tensor(tensor) || torch->is_overriding(tensor) || !Torch::is_on_cpu(tensor))
      return std::nullopt;
    watch.layout_ = TorchLayout::find();
    if (!watch.layout_ || nb::cast<int>(tensor.attr("ndim")) > watch.layout_->rank) return std::nullopt;
    const auto state = TensorState::of(tensor, *watch.layout_);
    if (!state) return std::nullopt;
    watch.tensors_.push_back(*state);
  }
  return watch;
}

std::vector<int> TensorWatch::versioned(const std::unordered_set<PyObject*>& tensors) const {
  std::vector<int> positions;
  for (int i = 0; i < length(tensors_); ++i) {
    const nb::handle tensor = tensors_[i].tensor();
    if (tensors.contains(tensor.ptr()) && tensor.attr("is_inference")().is(Py_False)) positions.push_back(i);
  }
  return positions;
}

void TensorWatch::mark_written(std::span<const int> positions) const {
  for (const int position : positions) tensors_[position].mark_written(*layout_);
}

bool TensorWatch::holds() const {
  if (!numpy::ArrayState::all_hold(arrays_)) return false;
  if (tensors_.empty()) return true;
  const bool minds_grad = Torch::loaded()->is_grad_enabled();
  const TorchLayout layout = *layout_;
  return std::ranges::all_of(tensors_, [&](const TensorState& state) {
    return state.holds(layout) && !(minds_grad && state.requires_grad(layout));
  });
}

}  // namespace tilewright::bindings
