#include "backends/device/select_instructions.h"

#include "backends/device/instructions.h"
#include "backends/device/vector_functions.h"
#include "ir/access.h"
#include "passes/loops/independent_axis.h"
#include "passes/tiling/layout.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;
using namespace passes;
using Axes = std::vector<int>;

// Breaks up one operand. Each part is worked out over only the axes that it depends on.
class Splitter {
 public:
  Splitter(TaskBuilder& task, const Accesses& accesses, const Expr& operand, std::vector<Op>& out)
      : task_(task),
        accesses_(accesses),
        op_(accesses.op),
        axes_(wide_axes(op_)),
        expr_(in_vector_functions(operand, op_)),
        is_scalar_(scalar_nodes(expr_)),
        moves_(node_axes(expr_, op_, axes_)),
        out_(out) {}

  // The operand as one instruction, as a whole tile, and as work for the scalar unit.
  Expr instruction() { return b_.finish(instruction(root(), axes_)); }
  Expr tile() { return b_.finish(tile(root(), axes_)); }
  Expr scalar() { return b_.finish(scalar(root())); }

 private:
  [[nodiscard]] int root() const { return length(expr_.nodes) - 1; }
  [[nodiscard]] bool is_number(int node) const { return is_scalar_[node] && moves_[node].empty(); }
  [[nodiscard]] bool is_whole(int node, const Axes& axes) const {
    const auto* element = std::get_if<Element>(&expr_.nodes[node].what);
    return element != nullptr && accesses_.is_whole(*element, axes);
  }

  int with_operands(int node, const std::function<int(int, int)>& operand) {
    const Node& own = expr_.nodes[node];
    const auto* apply = std::get_if<Apply>(&own.what);
    if (apply == nullptr) return b_.splice({{own}});
    std::array<int, 3> given = apply->operands;
    const bool commutes = contains(std::array{Fn::Add, Fn::Mul, Fn::Minimum, Fn::Maximum}, apply->fn);
    if (commutes && is_number(given[0]) && !is_whole(given[0], {})) std::swap(given[0], given[1]);
    for (int i = 0; i < info(apply->fn).arity; ++i) given[i] = operand(given[i], i);
    if (apply->fn == Fn::Convert) return b_.convert(given[0], own.dtype);
    if (apply->fn == Fn::Bitcast) return b_.bitcast(given[0], own.dtype);
    if (given[2] >= 0) return b_.apply(apply->fn, {given[0], given[1], given[2]});
    return given[1] >= 0 ? b_.apply(apply->fn, {given[0], given[1]}) : b_.apply(apply->fn, {given[0]});
  }

  int scalar(int node) {
    if (const auto known = scalars_.find(node); known != scalars_.end()) return known->second;
    const Node& own = expr_.nodes[node];
    const auto* element = std::get_if<Element>(&own.what);
    const bool is_better_whole =
        element != nullptr ? accesses_.has_rows(*element, moves_[node])
                           : !is_number(node) && own.dtype != DType::Bool && is_vector_function(expr_, own);
    return scalars_[node] = is_better_whole ? tile(node, moves_[node]) : scalar_step(node);
  }
  int scalar_step(int node) {
    return with_operands(node, [&](int operand, int) { return scalar(operand); });
  }

  int instruction(int node, const Axes& axes) {
    const Node& own = expr_.nodes[node];
    if (is_number(node)) return scalar_step(node);
    if (moves_[node] != axes) return tile(node, moves_[node]);
    if (!is_vector_function(expr_, own)) return scalar_step(node);
    return vector_step(node, axes);
  }

  int vector_step(int node, const Axes& axes) {
    const auto& apply = std::get<Apply>(expr_.nodes[node].what);
    const auto is_uniform = [&](int operand) { return moves_[operand].empty() && !is_whole(operand, axes); };
    const bool needs_first = std::ranges::all_of(apply.used(), is_uniform);
    return with_operands(node, [&](int operand, int position) {
      if (apply.fn == Fn::Where && position == 0) return vector_step(operand, axes);
      const bool may_stay = takes_scalar(apply.fn, position) && !(needs_first && position == 0);
      if (!may_stay || !is_uniform(operand)) return tile(operand, axes);
      return is_number(operand) ? scalar_step(operand) : tile(operand, {});
    });
  }

  int tile(int node, const Axes& axes) {
    if (is_whole(node, axes)) return scalar_step(node);
    if (const auto known = tiles_.find({node, axes}); known != tiles_.end()) return known->second;
    Op map = map_over(task_, op_, b_.finish(instruction(node, axes)), axes);
    map.lane = length(axes) - 1;
    const auto* element = std::get_if<Element>(&expr_.nodes[node].what);
    const bool is_loaded = element != nullptr && accesses_.is_global(element->value);
    map.results = {new_tile(task_, map, is_loaded ? element->value->name + "_tile" : "",
                            map.operands[0].dtype(), map.lane)};
    return tiles_[{node, axes}] =
               b_.element({out_.emplace_back(std::move(map)).results[0], vars_of(op_, axes)});
  }

  TaskBuilder& task_;
  const Accesses& accesses_;
  const Op& op_;
  Axes axes_;
  Expr expr_;
  std::vector<bool> is_scalar_;
  std::vector<Axes> moves_;
  std::vector<Op>& out_;
  ExprBuilder b_;
  std::map<int, int> scalars_;
  std::map<std::pair<int, Axes>, int> tiles_;
};

class Selector {
 public:
  Selector(Function& function, const Region& task, const Values& local, const Target& target)
      : task_(function, target), local_(local), sums_(sums_of(task)) {
    walk(task, [&](const Op& op) {
      if (op.is<Store>()) written_.insert(destination(op).value);
      for (const Element* element : op.elements())
        (op.is<Contract>() ? operands_ : read_).insert(element->value);
    });
  }

  bool run(Region& region) {
    std::vector<Op> out;
    for (Op& op : region.ops) {
      if (!std::ranges::all_of(op.regions, [&](Region& inner) { return run(inner); })) return false;
      if (op.is_primitive() && !op.is<Contract>() && !split(op, out)) return false;
      const Op origin{.results = op.results, .location = op.location, .label = op.label};
      out.push_back(std::move(op));
      for (const Value& result : origin.results) {
        if (sums_.contains(result) && read_.contains(result)) out.push_back(receive(result, origin));
      }
    }
    region.ops = std::move(out);
    return true;
  }

 private:
  Op receive(const Value& sums, const Op& origin) {
    Op map{.kind = Map{},
           .lane = innermost_dimension(*sums),
           .location = origin.location,
           .label = origin.label};
    for (int d = 0; d < sums->rank(); ++d)
      map.axes.push_back(task_.local_axis("i", {0, sums->shape[d], sums->capacity[d]}, Role::Free));
    map.operands = {read({sums, map.result_vars()})};
    map.results = {received_[sums] = new_tile(task_, map, sums->name, sums->dtype, map.lane)};
    return map;
  }

  bool split(Op& op, std::vector<Op>& out) {
    Substitution units;
    for (const Axis& axis : op.axes) {
      if (capacity(axis) == 1) units.set(axis.var, 0);
    }
    move_accesses(op, units, [&](Element element) {
      if (received_.contains(element.value)) element.value = received_[element.value];
      return element;
    });
    const Axes axes = wide_axes(op);
    const auto is_wide_sum = [&](int a) { return op.axes[a].role == Role::Reduced; };
    if (op.is<Reduce>() && std::ranges::none_of(axes, is_wide_sum)) return as_map(op), split(op, out);
    if (axes.size() > 2) return false;
    if (op.is<Concat>()) return split_pieces(op, out);
    if (op.is<TopK>() || op.is<Sort>() || op.is<Scan>())
      return true;  // the tiler has made their operands tiles

    // A load and a save of the same rows would lose all but one of the updates to a row.
    const auto scatters = [&](int a) { return scatters_along(op, op.axes[a]); };
    if (std::ranges::any_of(axes, scatters) && contains(arrays_read(op), destination(op).value)) return false;
    const Accesses accesses{op, local_};
    Splitter splitter(task_, accesses, op.operands[0], out);
    if (op.is<Reduce>() || op.is<Validate>()) {
      op.operands[0] = op.operands[0].dtype() == DType::Float32 ? splitter.tile() : splitter.scalar();
    } else if (op.is<Map>() && operands_.contains(op.results[0])) {
      if (!can_fetch(accesses)) op.operands[0] = splitter.tile();
    } else if (accesses.is_whole(destination(op), axes)) {
      op.operands[0] = splitter.instruction();
    } else {
      op.operands[0] = accesses.has_rows(destination(op), axes) ? splitter.tile() : splitter.scalar();
    }
    return true;
  }

  [[nodiscard]] bool can_fetch(const Accesses& accesses) const {
    const Element* source = accesses.op.operands[0].as_element();
    return source != nullptr && accesses.row_dimension(*source, wide_axes(accesses.op)) &&
           guards(*source).empty() && !written_.contains(source->value);
  }

  // Of a reduction of one item.
  static void as_map(Op& op) {
    std::erase_if(op.axes, [](const Axis& axis) { return axis.role == Role::Reduced; });
    op.kind = Map{};
    op.lane = innermost_dimension(*op.results[0]);
  }

  // The scalar unit joins the pieces. What it cannot work out becomes a tile of just that piece's size.
  bool split_pieces(Op& op, std::vector<Op>& out) {
    const auto& [axis, cuts] = *op.as<Concat>();
    const Axis& along = op.axes[axis];
    for (size_t i = 0; i < op.operands.size(); ++i) {
      if (scalar_nodes(op.operands[i]).back()) continue;
      const Index size = cuts[i + 1] - cuts[i];
      // Nothing would keep such a piece from reading what is not there.
      if (!size.constant() && capacity(along) == 1) return false;
      Op piece{.kind = Map{}, .axes = op.axes, .lane = op.lane, .location = op.location, .label = op.label};
      const Axis& own = piece.axes[axis] =
          task_.local_axis("i", {0, size, size.constant() ? size : capacity(along)}, Role::Free);
      Substitution there;
      there.set(along.var, cuts[i] + (size == 1 ? 0 : own.var));
      Substitution back;
      back.set(own.var, along.var - cuts[i]);
      ExprBuilder b;
      const Expr shifted = b.finish(b.splice(op.operands[i], there));
      op.operands[i] = b.finish(b.splice(Splitter(task_, {piece, local_}, shifted, out).scalar(), back));
    }
    return true;
  }

  TaskBuilder task_;  // only to make axes and tiles
  const Values& local_;
  Values sums_;
  Values operands_;  // of products
  Values read_;      // by anything else
  Values written_;
  std::map<Value, Value> received_;  // the vector core's copies of sums
};

}  // namespace

bool select_instructions(Function& function, Region& task, const Values& local, const Target& target) {
  return Selector(function, task, local, target).run(task);
}

Values sums_of(const Region& task) {
  Values sums;
  for (const Op& op : task.ops) {
    if (op.is<Contract>()) sums.insert(op.results[0]);
    for (const Region& inner : op.regions) sums.merge(sums_of(inner));
    for (size_t i = 0; op.is<Loop>() && i < op.results.size(); ++i) {
      if (sums.contains(op.regions[0].yields[i]))
        sums.insert({op.inputs[i], op.regions[0].parameters[i], op.results[i]});
    }
  }
  return sums;
}

}  // namespace tilewright::device
