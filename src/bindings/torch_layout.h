// Where PyTorch's C++ objects keep what says which memory a tensor is. To ask through Python takes 300 ns for
// each tensor, and to build against its headers would tie us to one version. So the places are found by
// experiment, and are only ever compared with what they held before.
#pragma once

#include <array>
#include <cstring>
#include <optional>

#include "bindings/errors.h"

namespace tilewright::bindings {

// Positions count words.
struct TorchLayout {
  using Word = uintptr_t;
  static constexpr int kMostWords = 24;
  static constexpr int kDataWords = 3;  // the address, and who owns it, which copy-on-write changes

  // Null if the experiment fails with this version. PyTorch must be loaded, and under no mode.
  static const TorchLayout* find();

  int impl = 0;     // of the TensorImpl's address, in the Python object
  int storage = 0;  // of the StorageImpl's address, in the TensorImpl
  int words = 0;    // from there to the end of its sizes, strides, offset, type and dispatch keys
  int data = 0;     // in the StorageImpl
  int rank = 0;     // the most axes whose sizes and strides lie among those words
  bool (*requires_grad)(const Word* impl) = nullptr;
  void (*bump_version)(const Word* const& tensor) = nullptr;  // an at::Tensor is the address of its impl
};

// What those places held for one tensor, which must outlive it.
class TensorState {
 public:
  using Word = TorchLayout::Word;

  // None for a tensor without a storage.
  static std::optional<TensorState> of(nb::handle tensor, const TorchLayout& layout);

  // Each address is followed only once its holder is known to be unchanged.
  [[nodiscard]] bool holds(const TorchLayout& layout) const {
    return Py_TYPE(object_) == type_ && reinterpret_cast<const Word* const*>(object_)[layout.impl] == impl_ &&
           std::memcmp(impl_ + layout.storage, words_.data(), layout.words * sizeof(Word)) == 0 &&
           has_data(storage_ + layout.data);
  }
  [[nodiscard]] nb::handle tensor() const { return object_; }
  [[nodiscard]] bool requires_grad(const TorchLayout& layout) const { return layout.requires_grad(impl_); }
  // As Torch::mark_written. Not for an inference tensor, which has no version.
  void mark_written(const TorchLayout& layout) const { layout.bump_version(impl_); }

 private:
  [[nodiscard]] bool has_data(const Word* data) const {
    return ((data[0] ^ data_[0]) | (data[1] ^ data_[1]) | (data[2] ^ data_[2])) == 0;
  }

  PyObject* object_ = nullptr;
  PyTypeObject* type_ = nullptr;
  const Word* impl_ = nullptr;
  const Word* storage_ = nullptr;
  std::array<Word, TorchLayout::kDataWords> data_{};
  std::array<Word, TorchLayout::kMostWords> words_{};
};

}  // namespace tilewright::bindings
