// Notices when a tensor comes to be other memory, or another shape or type, in a few nanoseconds for each.
#pragma once

#include "bindings/torch.h"
#include "bindings/torch_layout.h"

namespace tilewright::bindings {

class TensorWatch {
 public:
  // None unless all are NumPy's arrays or PyTorch's plain tensors on the CPU. They must outlive it.
  static std::optional<TensorWatch> over(const nb::tuple& tensors);

  // Whether all are as they were, and none needs a gradient now.
  [[nodiscard]] bool holds() const;

 private:
  std::vector<numpy::ArrayState> arrays_;
  std::vector<TensorState> tensors_;
  const TorchLayout* layout_ = nullptr;
};

}  // namespace tilewright::bindings
