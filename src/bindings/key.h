// What tells one specialisation of a kernel from another.
#pragma once

#include <memory_resource>

#include "bindings/numpy.h"

namespace tilewright::bindings {

// Which axes of a tensor parameter have run-time sizes.
struct DynamicAxes {
  std::vector<bool> named;  // the axes that the annotation has a word for
  int ellipsis = 0;         // how many of those come before the others
  bool unnamed = false;

  [[nodiscard]] bool contains(int axis, int rank) const {
    if (axis < ellipsis) return named[axis];
    const int position = axis - (rank - length(named));
    return position < ellipsis ? unnamed : named[position];
  }
};

// The axis that the code may take to have stride 1. A small dynamic size does not change the answer, so that
// one compilation serves every size.
std::optional<int> unit_axis(const ArrayRef& array, const DynamicAxes& dynamic);

// An instance of a subclass of int, say, may differ from an equal one.
bool has_attributes(nb::handle value);

class Key {
 public:
  explicit Key(std::pmr::memory_resource* memory) : words_(memory) { words_.reserve(64); }

  void add_tensor(const ArrayRef& array, const DynamicAxes& dynamic);
  void add_scalar() { words_.push_back(kScalar); }
  // Its keys and items follow.
  void add_container(nb::handle container, size_t count, bool goes_by_address);
  // By type and value. Functions and the like go by their address, so whoever keeps the key must keep the
  // constant alive. Throws TypeError for what could change without our noticing.
  void add_constant(nb::handle value, std::string_view parameter, int depth = 0);

  [[nodiscard]] std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(int64_t)};
  }

 private:
  // A constant or a container starts with the address of its type, which is neither.
  static constexpr int64_t kTensor = 0;
  static constexpr int64_t kScalar = 1;

  void add_address(nb::handle object) { words_.push_back(reinterpret_cast<intptr_t>(object.ptr())); }
  void add_integer(nb::handle value, std::string_view parameter);
  void add_text(nb::handle value);

  std::pmr::vector<int64_t> words_;
};

}  // namespace tilewright::bindings
