// The data that a kernel is called with, and that it returns.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <variant>

#include "tilewright/dtype.h"

namespace tilewright {

// Sizes or strides: at most six numbers, held in place. More are a ValueError.
class Extents {
 public:
  static constexpr int kCapacity = 6;

  Extents() = default;
  Extents(std::span<const int64_t> values);
  Extents(std::initializer_list<int64_t> values) : Extents(std::span(values.begin(), values.size())) {}

  void push_back(int64_t value) {
    if (size_ == values_.size()) refuse();
    values_[size_++] = value;
  }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const int64_t* data() const { return values_.data(); }
  [[nodiscard]] const int64_t* begin() const { return data(); }
  [[nodiscard]] const int64_t* end() const { return data() + size_; }
  int64_t operator[](size_t axis) const { return values_[axis]; }
  friend bool operator==(const Extents&, const Extents&) = default;

 private:
  [[noreturn]] static void refuse();
  std::array<int64_t, kCapacity> values_{};
  size_t size_ = 0;
};

// Memory that the caller owns, seen as a tensor.
struct ArrayRef {
  const void* data = nullptr;  // of the element at index 0 on every axis
  DType dtype = DType::Float32;
  Extents shape = {};
  Extents strides = {};   // in elements, of any sign; if empty, row-major
  bool writable = false;  // whether the kernel may write to it
};

// A row-major result, which owns its memory.
class Array {
 public:
  Array(DType dtype, const Extents& shape);  // with no defined contents

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Extents& shape() const { return shape_; }
  [[nodiscard]] int64_t size() const;  // in elements
  template <class T = void>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(data_.get());
  }
  [[nodiscard]] ArrayRef ref() const { return {data(), dtype_, shape_, {}, true}; }

 private:
  struct Release {
    size_t bytes;
    void operator()(void* data) const;
  };
  DType dtype_;
  Extents shape_;
  std::unique_ptr<void, Release> data_;
};

using Argument = std::variant<ArrayRef, int64_t, double>;

}  // namespace tilewright
