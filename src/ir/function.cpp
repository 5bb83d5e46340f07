#include "ir/function.h"

#include "support/support.h"

namespace tilewright::ir {

Origin Op::origin() const {
  const Value made = is<Store>() ? as<Store>()->target.value : results.empty() ? nullptr : results[0];
  return {made ? made->name : "", name(kind), location, label};
}

void Op::absorb(const Op& earlier) {
  std::vector<Origin> all = earlier.inlined;
  all.push_back(earlier.origin());
  std::erase_if(all, [&](const Origin& one) { return contains(inlined, one); });
  inlined.insert(inlined.begin(), all.begin(), all.end());
}

int Op::find(Role role) const {
  const auto found = std::ranges::find(axes, role, &Axis::role);
  return found == axes.end() ? -1 : static_cast<int>(found - axes.begin());
}

std::vector<const Element*> Op::elements() const {
  std::vector<const Element*> all;
  for (const Expr& operand : operands) std::ranges::copy(operand.elements(), std::back_inserter(all));
  return all;
}

std::vector<Index> Op::result_vars() const {
  std::vector<Index> vars;
  for (const Axis& axis : axes) {
    if (axis.role != Role::Reduced) vars.push_back(axis.var);
  }
  return vars;
}

Shape Op::result_shape() const {
  Shape shape;
  for (const Axis& axis : axes) {
    if (axis.role == Role::Reduced) continue;
    shape.push_back(axis.role == Role::Ordered && is<TopK>() ? as<TopK>()->k : axis.extent);
  }
  return shape;
}

std::vector<int> RegisterTile::row_axes() const {
  std::vector<int> all = outer_rows;
  all.push_back(row_axis);
  return all;
}

Index Function::new_symbol(std::string hint, Interval bounds, std::optional<Index> limit) {
  return make_symbol(next_id++, std::move(hint), bounds, std::move(limit));
}

// A run-time extent gives the variable no constant bound, even if the extent has one. Otherwise i // 4 could
// simplify to 0, and a read that is valid only while the axis has points could be hoisted out of it.
Axis Function::new_axis(std::string hint, const Index& extent, Role role) {
  if (const auto size = extent.constant()) {
    return {new_symbol(std::move(hint), {0, std::max<int64_t>(*size, 1) - 1}), extent, role};
  }
  return {new_symbol(std::move(hint), kNonNegative, extent), extent, role};
}

Value Function::new_tensor(std::string hint, DType dtype, Shape shape) {
  return std::make_shared<Array>(
      Array{.id = next_id++, .name = std::move(hint), .dtype = dtype, .shape = std::move(shape)});
}

Value Function::new_buffer(std::string hint, DType dtype, Shape shape) {
  Value buffer = new_tensor(std::move(hint), dtype, std::move(shape));
  buffer->space = Space::Buffer;
  buffer->strides = row_major_strides(buffer->shape);
  return buffer;
}

std::string_view name(const Kind& kind) {
  constexpr std::array<std::string_view, std::variant_size_v<Kind>> kNames{
      "map",          "concat",   "reduce", "contract", "scan", "top_k",  "sort",
      "exp_contract", "validate", "store",  "alloc",    "let",  "check",  "loop",
      "break",        "if",       "launch", "run",      "join", "define", "call"};
  return kNames.at(kind.index());
}

DType accumulator_type(DType operand) {
  if (item_size(operand) == 8) return operand;
  return is_float(operand) ? DType::Float32 : DType::Int32;
}

Expr contraction_term(const Op& contract) {
  ExprBuilder builder;
  const DType dtype = accumulator_type(contract.operands[0].dtype());
  const int left = builder.convert(builder.splice(contract.operands[0]), dtype);
  const int right = builder.convert(builder.splice(contract.operands[1]), dtype);
  return builder.finish(builder.apply(Fn::Mul, {left, right}));
}

Op substitute(Op op, const Substitution& substitution) {
  if (auto* store = std::get_if<Store>(&op.kind)) store->target.at = substitution(store->target.at);
  for (Expr& operand : op.operands) {
    ExprBuilder builder;
    operand = builder.finish(builder.splice(operand, substitution));
  }
  return op;
}

void walk(const Region& region, const std::function<void(const Op&)>& visit) {
  for (const Op& op : region.ops) {
    visit(op);
    for (const Region& inner : op.regions) walk(inner, visit);
  }
}

std::vector<Value> arrays_read(const Op& op) {
  std::vector<Value> all = op.inputs;
  for (const Element* element : op.elements()) all.push_back(element->value);
  for_each_index(op, [&](const Index& index) {
    for_each_lookup(index, [&](const Atom& atom) { all.push_back(atom.array); });
  });
  if (const auto* join = op.as<Join>()) all.push_back(join->counter.value);
  if (const auto* call = op.as<Call>()) {
    for (const Element& argument : call->arguments) all.push_back(argument.value);
  }
  return all;
}

void for_each_access(const Op& op, const std::function<void(const Element&)>& visit) {
  for (const Element* element : op.elements()) visit(*element);
  if (const auto* store = op.as<Store>()) visit(store->target);
  if (const auto* join = op.as<Join>()) visit(join->counter);
  for_each_index(op, [&](const Index& index) {
    for_each_lookup(index, [&](const Atom& atom) { visit(looked_up(atom)); });
  });
}

void for_each_index(const Op& op, const std::function<void(const Index&)>& visit) {
  for (const Axis& axis : op.axes) visit(axis.extent);
  for (const Expr& operand : op.operands) operand.for_each_index(visit);
  std::visit(Match{
                 [&](const Concat& concat) { std::ranges::for_each(concat.cuts, visit); },
                 [&](const Store& store) { std::ranges::for_each(store.target.at, visit); },
                 [&](const Alloc& alloc) {
                   std::ranges::for_each(op.results[0]->shape, visit);
                   if (alloc.unless) visit(*alloc.unless);
                 },
                 [&](const Let& let) { visit(let.value); },
                 [&](const Validate& validate) { visit(validate.size); },
                 [&](const Check& check) {
                   visit(check.at_most_zero);
                   std::ranges::for_each(check.values, visit);
                 },
                 [&](const Break& exit) { visit(exit.condition); },
                 [&](const If& branch) { visit(branch.condition); },
                 [&](const Launch& launch) { visit(launch.cycles); },
                 [&](const Join& join) {
                   std::ranges::for_each(join.counter.at, visit);
                   visit(join.count);
                 },
                 [&](const Call& call) {
                   visit(call.callee);
                   for (const Element& argument : call.arguments) std::ranges::for_each(argument.at, visit);
                   std::ranges::for_each(call.integers, visit);
                 },
                 [](const auto&) {},
             },
             op.kind);
}

}  // namespace tilewright::ir
