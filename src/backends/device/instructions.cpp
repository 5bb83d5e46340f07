#include "backends/device/instructions.h"

#include "ir/access.h"
#include "support/support.h"

namespace tilewright::device {

using namespace ir;

namespace {

DType operand_type(const Expr& expr, const Apply& apply) { return expr.nodes[apply.used().back()].dtype; }
bool has_lanes(DType dtype) { return item_size(dtype) == 2 || item_size(dtype) == 4; }

// Recognises the forms of a Map or a Store whose destination is a whole tile.
class Matcher {
 public:
  Matcher(const Accesses& accesses, const std::vector<int>& axes)
      : accesses_(accesses),
        axes_(axes),
        expr_(accesses.op.operands[0]),
        is_scalar_(scalar_nodes(expr_)),
        moves_(node_axes(expr_, accesses.op, axes)) {}

  [[nodiscard]] Instruction match() const {
    const int root = length(expr_.nodes) - 1;
    const Node& node = expr_.nodes[root];
    if (is_tile(root)) return Instruction::Copy;
    if (const Element* source = expr_.as_element(); source != nullptr && moves_[root] == axes_) {
      if (accesses_.has_rows(*source, axes_) && (has_lanes(node.dtype) || guards(*source).empty()))
        return Instruction::Load;
    }
    if (!has_lanes(node.dtype)) return Instruction::Scalar;
    if (is_number(root)) return Instruction::Fill;
    if (const Element* source = expr_.as_element())
      return moves_[root].size() == 1 && accesses_.is_whole(*source, moves_[root]) ? Instruction::Spread
                                                                                   : Instruction::Scalar;
    if (const auto* iota = std::get_if<Iota>(&node.what)) {
      const bool is_even = axes_.size() == 1 && node.dtype == DType::Int32 && guards(iota->index).empty() &&
                           slope(iota->index, accesses_.op.axes[axes_[0]].var);
      return is_even ? Instruction::Count : Instruction::Scalar;
    }
    if (!is_vector_function(expr_, node) || !is_ready(root)) return Instruction::Scalar;
    return std::get<Apply>(node.what).fn == Fn::Where ? Instruction::Select : Instruction::Compute;
  }

 private:
  [[nodiscard]] bool is_tile(int node) const {
    const auto* element = std::get_if<Element>(&expr_.nodes[node].what);
    return element != nullptr && accesses_.is_whole(*element, axes_);
  }
  [[nodiscard]] bool is_number(int node) const { return is_scalar_[node] && moves_[node].empty(); }

  [[nodiscard]] bool is_ready(int node) const {
    const auto* apply = std::get_if<Apply>(&expr_.nodes[node].what);
    if (apply == nullptr || !is_vector_function(expr_, expr_.nodes[node])) return false;
    bool has_tile = false;
    for (int i = 0; i < info(apply->fn).arity; ++i) {
      const int operand = apply->operands[i];
      has_tile = has_tile || is_tile(operand);
      const bool suits = apply->fn == Fn::Where && i == 0
                             ? is_ready(operand)
                             : is_tile(operand) || (takes_scalar(apply->fn, i) && is_number(operand));
      if (!suits) return false;
    }
    return has_tile;
  }

  const Accesses& accesses_;
  const std::vector<int>& axes_;
  const Expr& expr_;
  std::vector<bool> is_scalar_;
  std::vector<std::vector<int>> moves_;
};

}  // namespace

std::vector<int> wide_dimensions(const ir::Array& array) {
  const Shape& capacity = array.space == Space::Tile ? array.capacity : array.shape;
  std::vector<int> dimensions;
  for (int d = 0; d < array.rank(); ++d) {
    if (capacity[d] != 1) dimensions.push_back(d);
  }
  std::ranges::stable_sort(dimensions, std::greater(), [&](int d) { return offset(array.strides[d]); });
  return dimensions;
}

std::vector<int> wide_axes(const Op& op) {
  std::vector<int> axes;
  for (int a = 0; a < length(op.axes); ++a) {
    if (capacity(op.axes[a]) != 1) axes.push_back(a);
  }
  std::ranges::stable_partition(axes, [&](int a) { return a != op.lane; });
  return axes;
}

bool is_vector_function(const Expr& expr, const Node& node) {
  using enum Fn;
  const auto* apply = std::get_if<Apply>(&node.what);
  if (apply == nullptr) return false;
  const Fn fn = apply->fn;
  const DType dtype = operand_type(expr, *apply);
  if (fn == Convert) {
    const DType other = dtype == DType::Float32 ? node.dtype : dtype;
    return (dtype == DType::Float32 || node.dtype == DType::Float32) &&
           contains(std::array{DType::Int32, DType::Float16, DType::BFloat16}, other);
  }
  if (contains(std::array{Add, Sub, Mul, Minimum, Maximum}, fn))
    return dtype == DType::Int32 || dtype == DType::Float32;
  constexpr std::array kOfFloats{Divide, Power, Abs, Exp, Log, Sqrt, Sin, Cos, Floor, Ceil, Round, Where};
  return dtype == DType::Float32 && (contains(kOfFloats, fn) || info(fn).domain == Domain::Comparison);
}

bool is_scalar_function(const Expr& expr, const Node& node) {
  using enum Fn;
  const auto* apply = std::get_if<Apply>(&node.what);
  if (apply == nullptr || apply->fn == Where) return true;
  const DType dtype = operand_type(expr, *apply);
  if (apply->fn == Bitcast) return item_size(dtype) == 4;
  if (!is_float(dtype)) return apply->fn != Power;
  if (apply->fn == Convert) return dtype == DType::Float64;  // a Python float, which comes as a float32
  return dtype == DType::Float32 && contains(std::array{Add, Sub, Mul, Neg}, apply->fn);
}

bool takes_scalar(Fn fn, int position) {
  if (info(fn).domain == Domain::Comparison) return true;
  return fn == Fn::Where ? position == 2 : position == 1 && fn != Fn::Divide && fn != Fn::Power;
}

std::vector<bool> scalar_nodes(const Expr& expr) {
  std::vector<bool> all;
  for (const Node& node : expr.nodes) {
    const auto* apply = std::get_if<Apply>(&node.what);
    all.push_back(apply == nullptr ||
                  (is_scalar_function(expr, node) &&
                   std::ranges::all_of(apply->used(), [&](int n) -> bool { return all[n]; })));
  }
  return all;
}

std::vector<std::vector<int>> node_axes(const Expr& expr, const Op& op, const std::vector<int>& axes) {
  std::vector<std::vector<int>> all;
  for (const Node& node : expr.nodes) {
    const auto moves = [&](int a) {
      const auto has = [&](const Index& index) { return depends_on(index, op.axes[a].var); };
      return std::visit(
          Match{[](const Scalar&) { return false; }, [&](const Iota& x) { return has(x.index); },
                [&](const Element& x) { return std::ranges::any_of(x.at, has); },
                [&](const Apply& x) {
                  return std::ranges::any_of(x.used(), [&](int n) { return contains(all[n], a); });
                }},
          node.what);
    };
    std::vector<int> own;
    std::ranges::copy_if(axes, std::back_inserter(own), moves);
    all.push_back(std::move(own));
  }
  return all;
}

Index dense_address(const Element& element) {
  Index sum;
  for (int d = 0; d < element.value->rank(); ++d) sum = sum * element.value->shape[d] + element.at[d];
  return sum;
}

bool Accesses::is_global(const Value& array) const {
  return array->space == Space::Buffer && !local.contains(array);
}

bool Accesses::is_whole(const Element& element, const std::vector<int>& axes) const {
  const ir::Array& array = *element.value;
  if (is_global(element.value) || has_lookup(element)) return false;
  if (array.space == Space::Buffer && axes.empty()) return false;  // a variable of the scalar unit
  return std::ranges::equal(wide_dimensions(array), axes, [&](int d, int a) {
    const Axis& axis = op.axes[a];
    return element.at[d] == axis.var && array.shape[d] == axis.extent &&
           (array.space == Space::Tile ? array.capacity : array.shape)[d] == capacity(axis);
  });
}

bool Accesses::has_rows(const Element& element, const std::vector<int>& axes) const {
  return is_global(element.value) && !axes.empty() &&
         slope(dense_address(element), op.axes[axes.back()].var) == Index(1);
}

std::optional<int> Accesses::row_dimension(const Element& element, const std::vector<int>& axes) const {
  if (axes.size() != 2 || !has_rows(element, axes)) return std::nullopt;
  const Index& row = op.axes[axes[0]].var;
  std::optional<int> found;
  for (int d = 0; d < element.value->rank(); ++d) {
    const Index& at = element.at[d];
    if (depends_on(at, row)) {
      if (found || slope(at, row) != Index(1) || depends_on(at, op.axes[axes[1]].var)) return std::nullopt;
      found = d;
    } else if (!found && depends_on(at, op.axes[axes[1]].var)) {
      return std::nullopt;
    }
  }
  return found;
}

Instruction Accesses::instruction() const {
  if (op.is<TopK>() || op.is<Sort>()) return Instruction::Order;
  const std::vector<int> axes = wide_axes(op);
  const Element* source = op.operands[0].as_element();
  const bool takes_tile = source != nullptr && axes.size() <= 2 && is_whole(*source, axes);
  if (op.is<Reduce>())
    return takes_tile && source->value->dtype == DType::Float32 ? Instruction::Reduce : Instruction::Scalar;
  if ((!op.is<Map>() && !op.is<Store>()) || axes.size() > 2) return Instruction::Scalar;
  if (is_whole(destination(op), axes)) return Matcher(*this, axes).match();
  return takes_tile && has_rows(destination(op), axes) ? Instruction::Save : Instruction::Scalar;
}

}  // namespace tilewright::device
