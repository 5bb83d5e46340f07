#include "tilewright/builder.h"

#include <cmath>

#include "frontend/assign.h"
#include "frontend/nest.h"
#include "frontend/scalar.h"
#include "frontend/types.h"

namespace tilewright {

using namespace frontend;
using ParameterKind = jit::Parameter::Kind;

namespace {

Dimension declare(Graph& graph, const std::string& parameter, int axis, const Dim& dim) {
  if (dim.size && *dim.size < 0)
    throw ValueError(text(parameter, ": axis ", axis, " has a negative size, ", *dim.size));
  if (const auto known = graph.named_sizes.find(dim.name); known != graph.named_sizes.end()) {
    if (known->second.constant() == dim.size) return {known->second, dim.name};
    const auto show = [](std::optional<int64_t> size) { return size ? text(*size) : "dynamic"; };
    const auto first =
        std::ranges::find_if(graph.parameters, [&](const auto& p) { return contains(p.dims, dim.name); });
    throw ValueError(text(parameter, ": dimension ", dim.name, " is ", show(dim.size), " at axis ", axis,
                          ", but ", show(known->second.constant()), " in ",
                          first == graph.parameters.end() ? parameter : first->name));
  }
  const std::string hint = dim.name.empty() ? text(parameter, "_size", axis) : dim.name;
  const Index size = dim.size ? *dim.size : graph.new_integer(hint, ir::kNonNegative);
  if (!dim.name.empty()) graph.named_sizes[dim.name] = size;
  return {size, dim.name};
}

Tensor add_parameter(const Operation& op, jit::Parameter parameter, const Dims& dims) {
  Graph& graph = *op.graph();
  Tensor tensor = op.wrap(parameter.array, dims);
  handle(tensor).scope = handle(tensor).storage->scope = graph.scopes()[0];
  handle(tensor).name = parameter.name;
  handle(tensor).storage->parameter = length(graph.parameters);
  handle(tensor).storage->is_passed = true;
  graph.function.arguments.push_back(parameter.array);
  graph.parameters.push_back(std::move(parameter));
  return tensor;
}

Tensor filled(std::string_view name, const std::shared_ptr<Graph>& graph, const Shape& shape,
              const Tensor& value, DType dtype) {
  const Operation op(name, {value}, graph);
  const Dims result = op.dims(shape);
  op.require_broadcast(value, result);
  return materialize(op, value, result, dtype);
}

Tensor integer_range(const Operation& op, const Index& start, const Index& stop, int64_t step, DType dtype) {
  Nest nest(op, {{op.extent(range_length(op, start, stop, step))}});
  return nest.map(nest.iota(start + step * nest.point()[0]).to(dtype));
}

Tensor float_range(const Operation& op, double start, double stop, double step, DType dtype) {
  const double count = std::ceil((stop - start) / step);
  if (std::isnan(count) || count > static_cast<double>(runtime::kMaxElements)) {
    op.fail("from ", start, " to ", stop, " in steps of ", step, " is too long: ", runtime::kElementLimit);
  }
  Nest nest(op, {{static_cast<int64_t>(std::max(count, 0.0))}});
  return nest.map((start + step * nest.iota(nest.point()[0]).to(DType::Float64)).to(dtype));
}

// A local that already lies in a buffer, and is returned whole, needs no copy.
ir::Value result_buffer(const Operation& op, const Tensor& x) {
  const Handle& result = handle(x);
  if (!std::ranges::all_of(x.shape(), [&](const Index& size) { return op.graph()->known_at_call(size); })) {
    op.fail("the shape of ", x.name().empty() ? "a result" : x.name(),
            " depends on data, but a result's must ",
            "follow from the sizes of the arguments; write it into a part of a larger tensor");
  }
  if (result.storage && result.storage->parameter < 0) {
    const ir::Value& value = result.storage->value;
    const auto origins = result.whole();
    const auto in_place = [&](int axis) { return (*origins)[axis] < 0 || (*origins)[axis] == axis; };
    bool as_stored = origins && value->shape == x.shape() && value->dtype == x.dtype();
    for (int axis = 0; axis < x.rank(); ++axis) as_stored = as_stored && in_place(axis);
    if (value->space == ir::Space::Buffer && as_stored && !contains(op.function().results, value))
      return value;
  }
  const ir::Value buffer = to_buffer(op, x);
  // The kernel has returned by now, so the best line for this copy is the one that made the value.
  std::vector<ir::Op>& ops = op.graph()->scope()->ops;
  const auto maker = std::ranges::find_if(ops, [&](const ir::Op& made) {
    return result.storage && contains(made.results, result.storage->value);
  });
  if (maker != ops.end() && ops.back().is<ir::Store>()) ops.back().location = maker->location;
  return buffer;
}

void add_hints(const Operation& op) {
  Graph& graph = *op.graph();
  for (const auto& [dimension, size] : graph.tiles) {
    if (!graph.named_sizes.contains(dimension)) {
      op.fail("a tile size is given for '", dimension, "', but no argument has a dimension of that name");
    }
    for (const jit::Parameter& parameter : graph.parameters) {
      for (int axis = 0; axis < length(parameter.dims); ++axis) {
        if (parameter.dims[axis] == dimension) graph.function.hints.push_back({parameter.array, axis, size});
      }
    }
  }
}

}  // namespace

struct Builder::State : Graph {};

Builder::Builder(std::string name) : graph_(std::make_shared<State>()) {
  graph_->function.name = std::move(name);
}
Builder::~Builder() { graph_->close(); }

Tensor Builder::argument(const std::string& name, DType dtype, const std::vector<Dim>& shape,
                         std::optional<int> unit_axis) {
  const Operation op(name, {}, graph_);
  const int rank = length(shape);
  if (rank > ir::kMaxArgumentRank)
    throw ValueError(text(name, ": it has rank ", rank, ", but the limit is ", ir::kMaxArgumentRank));
  const int unit = unit_axis && rank > 0 ? op.axis(*unit_axis, rank) : -1;

  jit::Parameter parameter{.name = name};
  Dims declared;
  for (int axis = 0; axis < rank; ++axis) {
    declared.push_back(declare(*graph_, name, axis, shape[axis]));
    parameter.dims.push_back(shape[axis].name);
  }
  op.limit(sizes(declared));
  parameter.array = graph_->function.new_buffer(name, dtype, sizes(declared));
  for (int axis = 0; axis < rank; ++axis) {
    Index& stride = parameter.array->strides[axis];
    if (declared[axis].is_one()) {
      stride = 0;
    } else {
      stride = axis == unit ? 1 : graph_->new_integer(text(name, "_stride", axis));
    }
  }
  return add_parameter(op, std::move(parameter), declared);
}

Index Builder::integer_argument(std::string name) {
  const Operation op(name, {}, graph_);
  Index symbol = op.graph()->new_integer(name);
  graph_->parameters.push_back({.kind = ParameterKind::Integer, .name = std::move(name), .symbol = symbol});
  return symbol;
}

Tensor Builder::float_argument(std::string name) {
  const Operation op(name, {}, graph_);
  const ir::Value array = graph_->function.new_buffer(name, DType::Float64, {});
  Tensor value =
      add_parameter(op, {.kind = ParameterKind::Float, .name = std::move(name), .array = array}, {});
  handle(value).weak = true;
  handle(value).access = Access::Scalar;
  return value;
}

Tensor Builder::scalar(const Tensor& number) {
  const Operation op("scalar", {number}, graph_);
  Handle attached = handle(number);
  attached.graph = op.graph();
  if (attached.symbolic) attached.symbolic = op.shortened(*attached.symbolic);
  return TensorAccess::wrap(std::move(attached));
}

Tensor Builder::empty(const Shape& shape, DType dtype) {
  const Operation op("empty", {}, graph_);
  const Dims result = op.dims(shape);
  Tensor tensor = op.wrap(op.function().new_buffer("", dtype, sizes(result)), result);
  op.emit({.kind = ir::Alloc{}, .results = {handle(tensor).storage->value}});
  return tensor;
}

Tensor Builder::zeros(const Shape& shape, DType dtype) { return filled("zeros", graph_, shape, 0, dtype); }
Tensor Builder::ones(const Shape& shape, DType dtype) { return filled("ones", graph_, shape, 1, dtype); }
Tensor Builder::full(const Shape& shape, const Tensor& value, std::optional<DType> dtype) {
  return filled("full", graph_, shape, value, dtype.value_or(value.dtype()));
}

Tensor Builder::arange(const Tensor& start, const Tensor& stop, const Tensor& step,
                       std::optional<DType> dtype) {
  const Operation op("arange", {start, stop, step}, graph_);
  const auto number = [&](const Tensor& x, std::string_view otherwise) {
    if (!handle(x).constant) op.fail(otherwise);
    return ir::to_double(*handle(x).constant);
  };
  const double stride = number(step, "the step must be a constant");
  if (stride == 0) op.fail("the step cannot be 0");
  if (!ir::is_float(start.dtype()) && !ir::is_float(stop.dtype()) && !ir::is_float(step.dtype())) {
    const Index first = index_of(op, start);
    const Index last = index_of(op, stop);
    return integer_range(op, first, last, ir::to_integer(*handle(step).constant),
                         dtype.value_or(DType::Int64));
  }
  constexpr std::string_view kRule = "the bounds must be integers, or all be constants";
  return float_range(op, number(start, kRule), number(stop, kRule), stride, dtype.value_or(DType::Float32));
}

void Builder::set_tile(std::string dimension, int64_t size) {
  if (size < 1 || size > std::numeric_limits<int32_t>::max()) {
    throw ValueError(text("the tile size of '", dimension, "' must be from 1 to 2**31 - 1, not ", size));
  }
  graph_->tiles[std::move(dimension)] = size;
}

void Builder::set_label(std::string label) { graph_->label = std::move(label); }
const std::string& Builder::label() const { return graph_->label; }
void Builder::set_locator(std::function<SourceLocation()> locate) { graph_->locate = std::move(locate); }

Kernel Builder::finish(const std::vector<Tensor>& results) {
  const Operation op("return", results, graph_);
  if (graph_->scopes().size() > 1) op.fail("a loop or a branch has not ended");
  add_hints(Operation("tiles", {}, graph_));
  for (const Tensor& result : results) {
    if (result.rank() > ir::kMaxArgumentRank)
      op.fail(result, " has rank ", result.rank(), ", but the limit for a result is ", ir::kMaxArgumentRank);
    const ir::Value& buffer = graph_->function.results.emplace_back(result_buffer(op, result));
    if (buffer->name.empty()) buffer->name = "result";
  }
  return graph_->finish();
}

}  // namespace tilewright
