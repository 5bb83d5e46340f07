// Notices when a tensor comes to be other memory, or another shape or type, in a few nanoseconds for each.
#pragma once

#include <unordered_set>

#include "bindings/torch.h"
#include "bindings/torch_layout.h"

namespace tilewright::bindings {

class TensorWatch {
 public:
  // None unless all are NumPy's arrays or PyTorch's plain tensors on the CPU. They must outlive it.
  static std::optional<TensorWatch> over(const nb::tuple& tensors);

  // Whether all are as they were, and none needs a gradient now.
  [[nodiscard]] bool holds() const;

  // The positions, for `mark_written`, of those of PyTorch's tensors among these that have a version.
  [[nodiscard]] std::vector<int> versioned(const std::unordered_set<PyObject*>& tensors) const;
  // Tells autograd. It must hold.
  void mark_written(std::span<const int> positions) const;

 private:
  std::vector<numpy::ArrayState> arrays_;
  std::vector<TensorState> tensors_;
  const TorchLayout* layout_ = nullptr;
};

}  // namespace tilewright::bindings
