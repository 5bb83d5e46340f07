#include "passes/make_dense.h"

#include <numeric>

#include "ir/access.h"
#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// From the innermost: the contiguous one, and then the others from the last.
std::vector<int> dimensions_outwards(const Array& argument) {
  std::vector<int> order(argument.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_partition(order,
                                [&](int d) { return argument.strides[d] == 1 && argument.shape[d] != 1; });
  return order;
}

// Whether the product reads all of the argument, and would merge a short innermost axis with the next. Then a
// copy takes less time than the product does.
bool wants_dense(const Op& product, int operand, const Element& element) {
  constexpr int64_t kWholeVectors = 16;
  std::vector<const Axis*> axes;
  for (const int d : dimensions_outwards(*element.value)) {
    if (element.value->shape[d] == 1) continue;
    if (axes.size() == 2) break;
    const auto axis = std::ranges::find(product.axes, element.at[d], &Axis::var);
    if (axis == product.axes.end() || axis->extent != element.value->shape[d] || contains(axes, &*axis))
      return false;
    axes.push_back(&*axis);
  }
  Index points = 1;
  for (const Axis& axis : product.axes)
    points = points * (read(element).depends_on(axis.var) ? axis.extent : 1);
  if (axes.size() < 2 || has_lookup(element) || points == axes[0]->extent * axes[1]->extent ||
      points != ir::product(element.value->shape))
    return false;
  if (axes[0]->extent.constant().value_or(0) % kWholeVectors == 0) return false;
  const auto is_own = [&](const Axis* axis) { return !product.operands[1 - operand].depends_on(axis->var); };
  return axes[0]->role == axes[1]->role &&
         (axes[0]->role == Role::Reduced || (is_own(axes[0]) && is_own(axes[1])));
}

// Adds the operations that make the dense buffer.
Value dense_buffer(Function& function, const Value& argument, const Op& reader, std::vector<Op>& ops) {
  const Value dense = function.new_buffer(argument->name, argument->dtype, argument->shape);
  Index stride = 1;
  Index has_gaps;
  for (const int d : dimensions_outwards(*argument)) {
    const Index error = argument->strides[d] - stride;
    has_gaps = max(has_gaps, min(max(error, -error), argument->shape[d] - 1));
    dense->strides[d] = stride;
    stride = stride * argument->shape[d];
  }
  Op copy{.location = reader.location, .label = reader.label};
  for (const Index& size : argument->shape) copy.axes.push_back(function.new_axis("i", size));
  std::vector<Index> point;
  point.reserve(copy.axes.size());
  for (const Axis& axis : copy.axes) point.push_back(is_unit(axis) ? 0 : axis.var);
  copy.kind = Store{{dense, point}};
  copy.operands = {read({argument, point})};

  const Index condition = function.new_symbol("has_gaps", kNonNegative);
  ops.push_back({.kind = Let{condition, has_gaps}});
  ops.push_back({.kind = Alloc{.reuses = argument, .unless = condition}, .results = {dense}});
  ops.push_back(
      {.kind = If{condition}, .regions = {{.ops = {std::move(copy)}}, {}}, .location = reader.location});
  return dense;
}

}  // namespace

bool make_dense(Function& function) {
  Values unchanged(function.arguments.begin(), function.arguments.end());
  walk(function.body, [&](const Op& op) {
    if (const auto* store = op.as<Store>()) unchanged.erase(store->target.value);
  });
  std::vector<Op> first;
  std::map<Value, Value> dense;
  for (Op& op : function.body.ops) {
    for (int i = 0; op.is<Contract>() && !decodes(op) && i < 2; ++i) {
      const auto is_wanted = [&](const Element* element) {
        return unchanged.contains(element->value) && wants_dense(op, i, *element);
      };
      if (std::ranges::none_of(op.operands[i].elements(), is_wanted)) continue;
      ExprBuilder builder;
      op.operands[i] = builder.finish(builder.splice(op.operands[i], {}, [&](const Element& element) {
        if (!is_wanted(&element)) return builder.element(element);
        Value& buffer = dense[element.value];
        if (!buffer) buffer = dense_buffer(function, element.value, op, first);
        return builder.element({buffer, element.at});
      }));
    }
  }
  function.body.ops.insert(function.body.ops.begin(), first.begin(), first.end());
  return !first.empty();
}

}  // namespace tilewright::passes
