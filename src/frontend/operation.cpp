#include "frontend/operation.h"

#include "interpreter/failure.h"

namespace tilewright::frontend {
namespace {

constexpr std::string_view kExpired =
    " was made inside a run-time loop or branch, and cannot be used after it; bind it to a variable that has "
    "a "
    "value on every path, or write it to a tensor that was made before";

}  // namespace

void append(Message& message, const Index& index) { message.emplace_back(index); }

void append(Message& message, const Message& more) {
  message.insert(message.end(), more.begin(), more.end());
}

void append(Message& message, const Shape& shape) {
  append(message, "(");
  for (int axis = 0; axis < length(shape); ++axis) {
    if (axis > 0) append(message, ", ");
    append(message, shape[axis]);
  }
  append(message, shape.size() == 1 ? ",)" : ")");
}

void append(Message& message, const Tensor& tensor) {
  append(message, text(tensor.name().empty() ? "a tensor" : tensor.name(), " of shape "));
  append(message, tensor.shape());
}

Operation::Operation(std::string_view name, const std::vector<Tensor>& operands, std::shared_ptr<Graph> graph)
    : name_(name), graph_(std::move(graph)) {
  // An open builder is preferred, since it knows the user's line.
  for (const Tensor& operand : operands) {
    const std::shared_ptr<Graph>& owner = handle(operand).graph;
    if (!graph_ && owner && owner->is_open()) graph_ = owner;
  }
  if (graph_ && !graph_->is_open()) fail("the kernel is already finished");
  for (const Tensor& operand : operands) admit(operand);
  if (!graph_) fail("no operand belongs to a kernel; give it a tensor, or Builder::scalar of a number");
}

void Operation::admit(const Tensor& operand) const {
  const Handle& x = handle(operand);
  if (x.graph && x.graph != graph_) {
    fail(operand, " belongs to ", x.graph->is_open() ? "another kernel" : "a kernel that is finished",
         "; pass its data as an argument instead");
  }
  if (!graph_) return;
  const bool expired =
      x.symbolic ? graph_->origin(*x.symbolic) == Graph::Origin::ClosedScope : x.scope && !x.scope->open;
  if (expired) fail(x.name.empty() ? "a value" : x.name, kExpired);
  if (x.symbolic) check(*x.symbolic);
  if (x.storage) refuse_alias(graph_->aliases.read(*x.storage));
}

Operation::Operation(std::string_view name, const Tensor& x, const std::optional<Tensor>& optional)
    : Operation(name, {x, optional.value_or(x)}) {}

void Operation::refuse(const Message& message) const {
  const auto show = [](const auto& part) { return std::visit([](const auto& p) { return text(p); }, part); };
  const ir::Location location = graph_ ? graph_->location() : ir::Location{};
  throw CompileError(text(name_, ": ", join(message, "", show), suffix(location)));
}

void Operation::refuse_alias(const std::optional<std::string>& variable) const {
  if (!variable) return;
  fail("a run-time loop or branch rebinds ", *variable,
       ", so only at run time is it known whether it shares its ",
       "elements with another tensor, and one of the two is written in place; bind ", *variable,
       " to a copy");
}

void Operation::require(const Index& at_most_zero, const Message& otherwise) const {
  if (ir::provably_at_most(at_most_zero, 0)) return;
  if (ir::provably_at_most(1, at_most_zero)) refuse(otherwise);
  graph_->require(at_most_zero, say(name_, ": ", otherwise), Raises::ValueError);
}

Dimension Operation::match(const Dimension& a, const Dimension& b, const Message& otherwise) const {
  require(a.size - b.size, otherwise);
  require(b.size - a.size, otherwise);
  const bool second = b.size.constant() || (graph_->known_at_call(b.size) && !graph_->known_at_call(a.size));
  return {second ? b.size : a.size, a.name.empty() ? b.name : a.name};
}

void Operation::check(const Index& index) const {
  const Graph::Origin origin = graph_->origin(index);
  if (origin == Graph::Origin::AnotherKernel) fail("the integer ", index, " belongs to another kernel");
  if (origin == Graph::Origin::ClosedScope) fail("the integer ", index, kExpired);
}

void Operation::require_indices(const Tensor& indices) const {
  admit(indices);
  if (indices.dtype() == DType::Bool) {
    fail("a bool cannot index, since the result's shape would depend on data; use where");
  }
  if (ir::is_float(indices.dtype())) fail("indices must be integers, not ", indices.dtype());
}

void Operation::check_rank(const Dims& dims) const {
  if (length(dims) > ir::kMaxRank) {
    fail("shape ", sizes(dims), " has rank ", dims.size(), ", but the limit is ", ir::kMaxRank);
  }
}

Index Operation::size(const Index& size) const {
  check(size);
  require(-max(size, -1), say("a size cannot be negative, but is ", size));
  return extent(size);
}

void Operation::define(const Index& symbol, const Index& value, const std::optional<Index>& ceiling) const {
  emit({.kind = ir::Let{symbol, value}});
  graph_->define(symbol, ceiling);
  graph_->scope()->known[value] = symbol;
}

Index Operation::let(std::string hint, const Index& value, ir::Interval bounds, bool may_change) const {
  if (value.constant()) return value;
  if (const auto known = graph_->recall(value, may_change)) return *known;
  Index symbol = function().new_symbol(std::move(hint), bounds);
  define(symbol, value, std::nullopt);
  return symbol;
}

Index Operation::shortened(const Index& value) const {
  return ir::is_long(value) ? let("part", value, ir::bounds(value)) : value;
}

Index Operation::extent(const Index& size, const std::optional<Index>& ceiling) const {
  // The passes then know from the expression alone that it is not negative.
  Index value = max(size, 0);
  const bool is_simple = graph_->known_at_call(value) || (is_polynomial(value) && ir::bounds(value).low >= 0);
  if (is_simple && !ir::is_long(value)) return value;
  const auto known = graph_->recall(value, false);
  if (known && ir::bounds(*known).low >= 0) return *known;
  // A small bound tells the passes how much room it takes. That of a type would tell them nothing.
  constexpr int64_t kUseful = 1024;
  const int64_t most = ir::bounds(value).high;
  const ir::Interval range = most <= kUseful ? ir::Interval{0, std::max<int64_t>(most, 1)} : ir::kNonNegative;
  Index symbol = function().new_symbol("length", range, ceiling ? std::optional(*ceiling + 1) : std::nullopt);
  define(symbol, value, ceiling ? graph_->ceiling(*ceiling) : std::nullopt);
  return symbol;
}

Dims Operation::dims(const Shape& shape) const {
  Dims result;
  for (const Index& given : shape) result.push_back({size(given)});
  limit(sizes(result));
  return result;
}

int Operation::axis(int axis, int rank) const {
  if (axis < -rank || axis >= rank) fail("axis ", axis, " is out of range for rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

std::vector<int> Operation::axes(const Axes& axes, int rank) const {
  std::vector<int> result;
  for (int i = 0; i < (axes.list ? length(*axes.list) : rank); ++i) {
    const int next = axes.list ? axis((*axes.list)[i], rank) : i;
    if (contains(result, next)) fail("axis ", next, " is given twice");
    result.push_back(next);
  }
  return result;
}

Dims Operation::broadcast(const std::vector<Tensor>& operands) const {
  int rank = 0;
  for (const Tensor& operand : operands) rank = std::max(rank, operand.rank());
  Dims result(rank, Dimension{1});
  for (int axis = 0; axis < rank; ++axis) {
    const Tensor* first = nullptr;
    for (const Tensor& operand : operands) {
      const int own = axis - (rank - operand.rank());
      if (own < 0 || frontend::dims(operand)[own].is_one()) continue;
      const Dimension& dim = frontend::dims(operand)[own];
      if (first == nullptr) {
        first = &operand;
        result[axis] = dim;
        continue;
      }
      const bool fixed = dim.size.constant() && result[axis].size.constant();
      result[axis] = match(result[axis], dim,
                           say("cannot broadcast ", *first, " with ", operand,
                               fixed ? "" : "; dynamic sizes must match, as only a static 1 broadcasts"));
    }
  }
  return result;
}

void Operation::require_broadcast(const Tensor& x, const Dims& target) const {
  const Message otherwise = say("cannot broadcast ", x, " to shape ", sizes(target));
  const int skipped = length(target) - x.rank();
  if (skipped < 0) refuse(otherwise);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dimension& dim = frontend::dims(x)[axis];
    if (!dim.is_one()) match(dim, target[skipped + axis], otherwise);
  }
}

void Operation::require_mask(const std::optional<Tensor>& where, const Tensor& x) const {
  if (!where) return;
  if (where->dtype() != DType::Bool) fail("where= must be bool, not ", where->dtype());
  require_broadcast(*where, frontend::dims(x));
}

void Operation::limit(const Shape& shape) const {
  Shape dynamic;
  runtime::ElementCount count;
  for (const Index& size : shape) {
    if (!size.constant()) {
      dynamic.push_back(size);
    } else if (!count.multiply(*size.constant())) {
      fail("shape ", shape, " is too large: ", runtime::kElementLimit);
    }
  }
  Shape ceilings;
  for (const Index& size : dynamic) {
    if (const auto ceiling = graph_->ceiling(size)) ceilings.push_back(*ceiling);
  }
  if (ceilings.size() == dynamic.size()) {
    if (!dynamic.empty()) graph_->limit(std::move(ceilings), count.product);
    return;
  }
  // One size at a time, so that the product cannot overflow.
  Index product = count.product;
  for (const Index& size : dynamic) {
    require(size - floor_div(runtime::kMaxElements, product),
            say("shape ", shape, " is too large: ", runtime::kElementLimit));
    product = product * max(size, 1);
  }
}

void Operation::emit(ir::Op op) const {
  if (graph_->is_full()) {
    fail("a kernel may have at most ", kMaxOperations, " operations; work on whole tensors, not in a loop");
  }
  graph_->add(std::move(op));
}

Handle Operation::new_handle(DType dtype, const Dims& dims) const {
  check_rank(dims);
  limit(sizes(dims));
  Handle result{
      .graph = graph_, .scope = graph_->scope(), .dtype = dtype, .access = Access::Writable, .dims = dims};
  for (const Dimension& dim : dims) result.vars.push_back(function().new_axis(dim.name, dim.size).var);
  return result;
}

Tensor Operation::wrap(const ir::Value& value, const Dims& dims) const {
  Handle result = new_handle(value->dtype, dims);
  result.storage = std::make_shared<Storage>(Storage{value, graph_->scope()});
  result.at = result.vars;
  return TensorAccess::wrap(std::move(result));
}

}  // namespace tilewright::frontend
