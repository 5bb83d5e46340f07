#pragma once

#include <unordered_map>

#include "ir/function.h"

namespace tilewright::ir {

// Copies Tensor IR. What the copied operations define gets new symbols and arrays in `function`. What they
// only use stays as it is, unless it has been defined or bound here.
class Copier {
 public:
  explicit Copier(Function& function);
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;

  // These return the copy, creating it if there is none yet.
  Index define(const Index& symbol);
  Value define(const Value& array);

  void bind(const Index& symbol, Index value);
  // Replaces `array[vars]` by `element`.
  void bind(const Value& array, std::vector<Index> vars, Element element);
  void bind(const Value& array, Value twin);

  [[nodiscard]] Index operator()(const Index& index) const { return substitution_(index); }
  [[nodiscard]] Element operator()(const Element& element) const;
  [[nodiscard]] Expr operator()(const Expr& expr) const;
  Op operator()(const Op& op);

 private:
  struct View {
    std::vector<Index> vars;
    Element element;
  };

  // Redirects an element, whose indices are already copied, to its new array.
  [[nodiscard]] Element moved(const Element& element) const;

  Function& function_;
  Substitution substitution_;
  std::unordered_map<int, Index> symbols_;
  std::unordered_map<int, Value> arrays_;
  std::unordered_map<int, View> views_;
};

}  // namespace tilewright::ir
