// The tensors of a function that are formulas: those that can be worked out at any point, at any time.
#pragma once

#include "ir/effects.h"
#include "passes/ranges.h"

namespace tilewright::passes {

class Formulas {
 public:
  // It points into the function, whose regions must keep their operations meanwhile.
  explicit Formulas(const ir::Function& function);

  [[nodiscard]] const ir::Op* maker(const ir::Value& value) const;  // null for a buffer
  // Whether `op` reads no buffer that the function writes.
  [[nodiscard]] bool is_timeless(const ir::Op& op) const;
  [[nodiscard]] bool is_written(const ir::Value& buffer) const { return written_.contains(buffer); }

  // The Maps and Concats that `expr` is made from, or nothing if there are very many.
  [[nodiscard]] std::optional<std::vector<const ir::Op*>> ancestors(const ir::Expr& expr) const;

  // `expr` with the formula of each Map for which `inlines` holds in place of its elements.
  [[nodiscard]] ir::Expr expand(const ir::Expr& expr,
                                const std::function<bool(const ir::Op&)>& inlines) const;

  const Ranges ranges;

 private:
  std::map<ir::Value, const ir::Op*> makers_;
  ir::Values written_;
};

// Binds the axes of an operation's result to a point of it.
ir::Substitution at_point(const ir::Op& op, const std::vector<Index>& at);

}  // namespace tilewright::passes
