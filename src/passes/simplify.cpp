#include "passes/simplify.h"

#include <utility>

#include "ir/access.h"
#include "passes/positions.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

bool is_empty(const Axis& axis) { return axis.extent == 0; }

class Simplifier {
 public:
  explicit Simplifier(Function& function) : function_(function) {}

  void run(Region& region) {
    std::vector<Op>* const outer = std::exchange(out_, &region.ops);
    for (Op& op : std::exchange(region.ops, {})) {
      if (!op.is_primitive()) {
        if (auto* let = std::get_if<Let>(&op.kind)) let->value = replacing()(let->value);
        for (Region& inner : op.regions) {
          candidates_.clear();
          run(inner);
          candidates_.clear();
        }
        out_->push_back(std::move(op));
      } else if (std::ranges::any_of(op.axes, is_empty)) {
        replace_empty(op);
      } else {
        normalise(op);
        drop_zero_fill(op);
        drop_empty_pieces(op);
        drop_single_reduction(op);
        note_positions(op);
        keep(std::move(op));
      }
    }
    out_ = outer;
  }

 private:
  // With an empty iteration space, each result is the operation's initial value.
  void replace_empty(const Op& op) {
    for (const Value& result : op.results) {
      Scalar value = from_integer(result->dtype, 0);
      if (const auto* reduce = op.as<Reduce>()) value = identity(reduce->combine, result->dtype);
      if (op.is<TopK>())
        value = result == op.results[0] ? lowest(result->dtype) : from_integer(DType::Int32, -1);
      Op map{.kind = Map{}, .operands = {fill(value)}, .results = {result}, .location = op.location};
      for (const Index& size : result->shape) map.axes.push_back(function_.new_axis("i", size));
      out_->push_back(std::move(map));
    }
  }

  // Null if the array is empty. Such a read is never evaluated: its reader's run-time extent must be 0 too,
  // or a check has failed.
  [[nodiscard]] Value replacement(const Value& array) const {
    if (contains(array->shape, Index(0))) return nullptr;
    const auto same = replacements_.find(array);
    return same == replacements_.end() ? array : same->second;
  }

  [[nodiscard]] Substitution replacing() const {
    Substitution substitution;
    substitution.on_lookup = [this](const Atom& atom) {
      const Value array = replacement(atom.array);
      return array ? lookup({array, atom.operands}, atom.bounds, atom.optional) : 0;
    };
    return substitution;
  }

  void normalise(Op& op) const {
    Substitution zeros = replacing();
    for (const Axis& axis : op.axes) {
      if (is_unit(axis)) zeros.set(axis.var, 0);
    }
    if (auto* store = std::get_if<Store>(&op.kind)) store->target.at = zeros(store->target.at);
    for (Expr& operand : op.operands) {
      ExprBuilder builder;
      operand = builder.finish(builder.splice(operand, zeros, [&](const Element& element) {
        const Value array = replacement(element.value);
        if (const auto positions = positions_.find(array); positions != positions_.end()) {
          Substitution bind;
          for (size_t a = 0; a < element.at.size(); ++a)
            bind.set(positions->second.axes[a].var, element.at[a]);
          if (!has_lookup(element)) return builder.splice(positions->second.operands[0], bind);
        }
        return array ? builder.element({array, element.at})
                     : builder.constant(from_integer(element.value->dtype, 0));
      }));
    }
  }

  // Readers take positions as formulas, so that sums of them fold into one.
  void note_positions(const Op& op) {
    const auto* iota = std::get_if<Iota>(&op.operands[0].nodes.back().what);
    if (op.is<Map>() && iota != nullptr && !has_lookup(iota->index) && is_moderate(iota->index))
      positions_.emplace(op.results[0], op);
  }

  // where(index >= 0, buffer[index], 0) equals the guarded read alone, which is a view that a matmul can
  // stream. This does not hold for a tensor, whose formula may later be inlined in place of the read.
  static void drop_zero_fill(Op& op) {
    const std::vector<Node>& nodes = op.operands[0].nodes;
    const auto* choice = std::get_if<Apply>(&nodes.back().what);
    if (!op.is<Map>() || choice == nullptr || choice->fn != Fn::Where) return;
    const auto is_zero = [&](int node) {
      const auto* value = std::get_if<Scalar>(&nodes[node].what);
      return value != nullptr && value->bits == 0;
    };
    const auto* test = std::get_if<Apply>(&nodes[choice->operands[0]].what);
    const auto* item = std::get_if<Element>(&nodes[choice->operands[1]].what);
    if (test == nullptr || test->fn != Fn::LessEqual || item == nullptr ||
        item->value->space != Space::Buffer)
      return;
    const auto* index = std::get_if<Element>(&nodes[test->operands[1]].what);
    if (index != nullptr && is_zero(test->operands[0]) && is_zero(choice->operands[2]) &&
        guards(*item) == std::vector{lookup(*index, {})}) {
      op.operands[0] = read(*item);
    }
  }

  static void drop_empty_pieces(Op& op) {
    auto* concat = std::get_if<Concat>(&op.kind);
    if (concat == nullptr) return;
    for (int i = length(op.operands) - 1; i >= 0 && op.operands.size() > 1; --i) {
      if (concat->cuts[i] != concat->cuts[i + 1]) continue;
      op.operands.erase(op.operands.begin() + i);
      concat->cuts.erase(concat->cuts.begin() + i);
    }
    if (op.operands.size() == 1) op.kind = Map{};
  }

  static void drop_single_reduction(Op& op) {
    if (!op.is<Reduce>() && !op.is<Contract>()) return;
    std::erase_if(op.axes, [](const Axis& axis) { return axis.role == Role::Reduced && is_unit(axis); });
    if (op.find(Role::Reduced) >= 0) return;
    if (op.is<Contract>()) op.operands = {contraction_term(op)};
    op.kind = Map{};
  }

  // Whether two operations compute the same, given that no buffer changed between them.
  static bool same(const Op& a, const Op& b) {
    if (a.kind.index() != b.kind.index() || a.axes.size() != b.axes.size() || a.is<Concat>()) return false;
    if (a.is<Reduce>() && a.as<Reduce>()->combine != b.as<Reduce>()->combine) return false;
    if (a.is<Scan>() && a.as<Scan>()->combine != b.as<Scan>()->combine) return false;
    if (a.is<TopK>() && a.as<TopK>()->k != b.as<TopK>()->k) return false;
    if (a.is<Sort>() && a.as<Sort>()->descending != b.as<Sort>()->descending) return false;
    if (const auto* check = a.as<Validate>()) {
      if (check->size != b.as<Validate>()->size || check->optional != b.as<Validate>()->optional)
        return false;
    }
    Substitution rename;
    for (size_t i = 0; i < a.axes.size(); ++i) {
      if (a.axes[i].extent != b.axes[i].extent || a.axes[i].role != b.axes[i].role) return false;
      rename.set(b.axes[i].var, a.axes[i].var);
    }
    ExprBuilder builder;
    return std::ranges::equal(a.operands, b.operands, [&](const Expr& x, const Expr& y) {
      return builder.splice(x) == builder.splice(y, rename);
    });
  }

  void keep(Op op) {
    std::vector<Op>& ops = *out_;
    if (op.is<Store>()) {
      // Anything else would have to be stored meanwhile, but checked indices are stored anyway.
      for (auto& [read, earlier] : candidates_) {
        const bool is_stale = contains(read, op.as<Store>()->target.value);
        std::erase_if(earlier, [&](size_t position) { return is_stale || !ops[position].is<Validate>(); });
      }
      constexpr size_t kMostKept = 64;
      std::erase_if(candidates_, [](const auto& entry) { return entry.second.empty(); });
      if (candidates_.size() > kMostKept) candidates_.clear();
    } else if (const std::vector<Value> read = arrays_read(op); !read.empty()) {
      constexpr size_t kMostCompared = 32;
      std::vector<size_t>& earlier = candidates_[read];
      for (const size_t position : earlier) {
        if (!same(ops[position], op)) continue;
        for (size_t i = 0; i < op.results.size(); ++i)
          replacements_[op.results[i]] = ops[position].results[i];
        return;
      }
      if (earlier.size() < kMostCompared) earlier.push_back(ops.size());
    }
    ops.push_back(std::move(op));
  }

  Function& function_;
  std::vector<Op>* out_ = nullptr;  // the current region
  std::map<Value, Value> replacements_;
  std::map<Value, Op> positions_;                                 // the Maps that give only a position
  std::map<std::vector<Value>, std::vector<size_t>> candidates_;  // by what they read
};

}  // namespace

void simplify(Function& function) { Simplifier(function).run(function.body); }

}  // namespace tilewright::passes
