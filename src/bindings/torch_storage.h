// Memory for large results that are PyTorch's tensors.
#pragma once

#include <list>

#include "bindings/errors.h"

namespace tilewright::bindings {

// Only a storage from PyTorch's own allocator can be resized, so the runtime's pool cannot serve. But fresh
// pages take several times as long to fill as used ones. So this keeps hold of the latest storages, and hands
// one out again once nothing else refers to it. The GIL guards it.
class StoragePool {
 public:
  static constexpr size_t kLeastBytes = size_t{1} << 20;

  explicit StoragePool(nb::handle torch);

  // A torch.UntypedStorage of exactly this size, since torch.save writes all of one.
  [[nodiscard]] nb::object take(size_t bytes);

 private:
  struct Entry {
    nb::object storage;
    size_t bytes;
  };

  [[nodiscard]] nb::object unused(size_t bytes);
  [[nodiscard]] nb::object fresh(size_t bytes) const;
  void keep(Entry entry);

  nb::object storage_type_, use_count_;
  std::list<Entry> entries_;  // oldest first
  size_t bytes_ = 0;
};

}  // namespace tilewright::bindings
