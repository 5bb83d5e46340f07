#pragma once

#include <map>

#include "ir/effects.h"
#include "support/hash.h"

namespace tilewright::ir {

// A hash of primitives that ignores their position and their names. Symbols and arrays are identified by
// their properties and their order of first appearance.
class Content {
 public:
  explicit Content(std::span<const Op* const> primitives);

  void add(int64_t number) { hash.add(number); }
  void add(const Index& index);
  void add(const Value& array);

  // In the order of their ids, which decides the order of terms and breaks ties in a search. Those that are
  // only strides take no part in that, and come last.
  [[nodiscard]] std::vector<Index> symbols() const;
  // The hash, with that order.
  [[nodiscard]] Hash with_order() const;

  Hash hash;

  std::vector<Value> arrays;  // in order of first appearance

 private:
  bool is_new(int id);
  void add(std::span<const Index> indices);
  void add(const Element& element);
  void add(const Expr& expr);
  void add(const Op& op);

  FixedIndices fixed_;
  std::map<int, Index> symbols_;  // by id
  std::vector<Index> strides_;
  std::map<int, int> numbers_;  // by id
};

}  // namespace tilewright::ir
