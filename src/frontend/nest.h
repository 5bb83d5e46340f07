// Writes one IR operation: its axes, and formulas for what it computes at a point.
#pragma once

#include "frontend/operation.h"

namespace tilewright::frontend {

using ir::Fn;

// A value at one point of a Nest. A plain number beside it takes its type.
class Item {
 public:
  Item(ir::ExprBuilder& builder, int node) : builder_(&builder), node_(node) {}

  [[nodiscard]] DType dtype() const { return builder_->dtype(node_); }
  [[nodiscard]] ir::Expr expr() const { return builder_->finish(node_); }
  [[nodiscard]] Item constant(ir::Scalar value) const { return with(builder_->constant(value)); }
  [[nodiscard]] Item constant(double value) const { return constant(ir::from_double(dtype(), value)); }
  [[nodiscard]] Item to(DType type) const { return with(builder_->convert(node_, type)); }
  [[nodiscard]] Item bitcast(DType type) const { return with(builder_->bitcast(node_, type)); }

  friend Item call(Fn fn, Item x) { return x.with(x.builder_->apply(fn, {x.node_})); }
  friend Item call(Fn fn, Item a, Item b) { return a.with(a.builder_->apply(fn, {a.node_, b.node_})); }
  friend Item call(Fn fn, Item a, double b) { return call(fn, a, a.constant(b)); }
  friend Item select(Item condition, Item a, Item b) {
    return a.with(a.builder_->apply(Fn::Where, {condition.node_, a.node_, b.node_}));
  }
  friend Item operator-(Item x) { return call(Fn::Neg, x); }
  friend Item operator+(Item a, Item b) { return call(Fn::Add, a, b); }
  friend Item operator-(Item a, Item b) { return call(Fn::Sub, a, b); }
  friend Item operator*(Item a, Item b) { return call(Fn::Mul, a, b); }
  friend Item operator/(Item a, Item b) { return call(Fn::Divide, a, b); }
  friend Item operator+(double a, Item b) { return b.constant(a) + b; }
  friend Item operator*(double a, Item b) { return b.constant(a) * b; }
  friend Item operator/(double a, Item b) { return b.constant(a) / b; }

 private:
  [[nodiscard]] Item with(int node) const { return {*builder_, node}; }

  ir::ExprBuilder* builder_;
  int node_;
};

class Nest {
 public:
  // The axes at `special` have `role`, and the others are free.
  Nest(const Operation& op, Dims dims, const std::vector<int>& special = {}, ir::Role role = ir::Role::Free);
  Nest(const Nest&) = delete;
  Nest& operator=(const Nest&) = delete;

  [[nodiscard]] const std::vector<Index>& point() const { return point_; }

  // x at this nest's point, or at another, converted. Its axes are the point's last, as in broadcasting.
  Item read(const Tensor& x, DType dtype) { return read(x, dtype, point_); }
  Item read(const Tensor& x, DType dtype, const std::vector<Index>& point);
  Item read(const ir::Element& element) { return {builder_, builder_.element(element)}; }
  Item read(const ir::Expr& formula) { return {builder_, builder_.splice(formula)}; }
  Item iota(const Index& index, DType dtype = DType::Int64) {
    return {builder_, builder_.iota(index, dtype)};
  }
  // `item`, or `absent` where the mask, if there is one, is false.
  Item mask(const std::optional<Tensor>& where, Item item, ir::Scalar absent);

  // Each adds the operation to the kernel. A result of rank 0 is a scalar.
  Tensor map(Item item) { return emit(ir::Map{}, {item}, item.dtype()); }
  Tensor emit(ir::Kind kind, const std::vector<Item>& operands, DType dtype);
  TopKResult order(const ir::Kind& kind, Item values, Item indices);  // a TopK or a Sort
  void store(ir::Element target, Item item);

 private:
  std::vector<Tensor> finish(ir::Kind kind, const std::vector<Item>& operands,
                             const std::vector<DType>& dtypes);

  const Operation& op_;
  Dims dims_;
  std::vector<ir::Axis> axes_;
  std::vector<Index> point_;
  ir::ExprBuilder builder_;
};

// A Map over the operands, broadcast together. Of weak scalars alone it gives a weak scalar.
Tensor map(const Operation& op, const std::vector<Tensor>& operands,
           const std::function<Item(Nest&)>& formula);
// A new tensor: `x`, broadcast and converted. It is writable even at rank 0.
Tensor materialize(const Operation& op, const Tensor& x, const Dims& dims, DType dtype);
// `x` itself if it is a tensor of that type, otherwise a converted copy.
Tensor convert(const Operation& op, const Tensor& x, DType dtype);

}  // namespace tilewright::frontend
