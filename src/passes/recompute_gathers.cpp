#include "passes/recompute_gathers.h"

#include <utility>

#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// A product at scattered points runs at the speed of memory, tens of times slower than in a tile.
constexpr int64_t kSparsity = 256;
constexpr int64_t kMostPicks = 16;  // from an axis of run-time size
constexpr size_t kMostRecomputed = 64;

// Whether `element`, over these axes, takes only a small part of the axes that it gathers along.
bool is_sparse(const Element& element, std::span<const Axis> axes) {
  Shape gathered;
  std::vector<Index> direct;
  for (size_t d = 0; d < element.at.size(); ++d)
    has_lookup(element.at[d]) ? gathered.push_back(element.value->shape[d]) : direct.push_back(element.at[d]);
  Index picks = 1;
  for (const Axis& axis : axes) {
    const auto moves = [&](const Index& index) { return depends_on(index, axis.var); };
    if (std::ranges::none_of(element.at, moves) || std::ranges::any_of(direct, moves)) continue;
    // As in z[arange(t), y], where one index only counts the rows.
    if (const auto rows = std::ranges::find(gathered, axis.extent); rows != gathered.end()) {
      gathered.erase(rows);
    } else {
      picks = picks * axis.extent;
    }
  }
  const Index choices = product(gathered);
  return picks.constant() &&
         (choices.constant() ? offset(picks) <= offset(choices) / kSparsity : offset(picks) <= kMostPicks);
}

// Follows what depends on a sum and on a gather from it. The two are added in different orders, so they may
// differ in their last bits. That must not show as a comparison which takes an item to exceed itself.
class Dependents {
 public:
  Dependents(const Op& sum, const Op& gather) : sum_(sum), gather_(gather) {}

  // `ops` begin with the sum.
  bool may_differ(std::span<const Op> ops) {
    for (const Op& op : ops) {
      // A later iteration reads what an earlier one stored.
      for (int pass = 0; pass < (op.regions.empty() ? 1 : 2); ++pass) {
        visit(op);
        for (const Region& inner : op.regions) walk(inner, [&](const Op& each) { visit(each); });
      }
    }
    return !is_compared_;
  }

 private:
  static constexpr int kSum = 1;
  static constexpr int kGather = 2;
  static constexpr int kBoth = kSum | kGather;

  [[nodiscard]] int of(const Value& array) const { return marks_.contains(array) ? marks_.at(array) : 0; }

  void visit(const Op& op) {
    int all = &op == &sum_ ? kSum : 0;
    for (const Value& array : arrays_read(op)) all |= of(array);
    is_compared_ |= all == kBoth && (op.is<TopK>() || op.is<Sort>());
    for (const Expr& operand : op.operands) {
      std::vector<int> marks;
      marks.reserve(operand.nodes.size());
      for (const Node& node : operand.nodes) marks.push_back(mark(node, marks));
    }
    if (&op == &gather_) {
      // Indices that come from the sum are found after all of it is.
      for_each_index(op, [&](const Index& index) {
        for_each_lookup(index, [&](const Atom& atom) { is_compared_ |= of(atom.array) != 0; });
      });
      all = kGather;
    }
    for (const Value& result : op.results) marks_[result] |= all;
    if (const auto* store = op.as<Store>()) marks_[store->target.value] |= all;
  }

  int mark(const Node& node, const std::vector<int>& earlier) {
    if (const auto* element = std::get_if<Element>(&node.what)) return of(element->value);
    const auto* apply = std::get_if<Apply>(&node.what);
    int all = 0;
    for (const int operand : apply != nullptr ? apply->used() : std::span<const int>())
      all |= earlier[operand];
    is_compared_ |= all == kBoth && !is_float(node.dtype);
    return all;
  }

  const Op& sum_;
  const Op& gather_;
  std::map<Value, int> marks_;
  bool is_compared_ = false;
};

class Recomputer {
 public:
  Recomputer(Function& function, std::vector<Op>& ops) : function_(function), ops_(ops) {}

  bool run() {
    std::map<int, std::vector<Op>> inserted;  // by the position of the gather that they come before
    for (gather_ = 0; gather_ < length(ops_); ++gather_) {
      Op& op = ops_[gather_];
      const auto qualifies = [&](const Element* element) {
        return has_lookup(*element) && makers_.contains(element->value) && is_sparse(*element, op.axes);
      };
      if (op.is<Map>() && std::ranges::any_of(op.elements(), qualifies)) {
        op.operands[0] = recomputed(op.operands[0], {}, op.axes);
        if (!made_.empty()) inserted[gather_] = std::exchange(made_, {});
        known_.clear();
      } else if (op.is<Map>() || op.is<Reduce>() || (op.is<Contract>() && !decodes(op))) {
        makers_[op.results[0]] = gather_;
      }
      for (const Value& buffer : effects_of(op).writes) written_[buffer] = gather_;
    }
    std::vector<Op> all;
    for (int i = 0; i < length(ops_) && !inserted.empty(); ++i) {
      if (inserted.contains(i)) std::ranges::move(inserted[i], std::back_inserter(all));
      all.push_back(std::move(ops_[i]));
    }
    if (!inserted.empty()) ops_ = std::move(all);
    return !inserted.empty();
  }

 private:
  Expr recomputed(const Expr& expr, const Substitution& point, const std::vector<Axis>& axes) {
    ExprBuilder builder;
    return builder.finish(builder.splice(
        expr, point, [&](const Element& element) { return builder.element(recomputed(element, axes)); }));
  }

  [[nodiscard]] bool can_recompute(const Element& element, const std::vector<Axis>& axes) const {
    const auto maker = makers_.find(element.value);
    if (maker == makers_.end() || !has_lookup(element) || known_.size() + depth_ > kMostRecomputed)
      return false;
    const Op& op = ops_[maker->second];
    const auto is_stale = [&](const Value& x) {
      return written_.contains(x) && written_.at(x) > maker->second;
    };
    if (std::ranges::any_of(arrays_read(op), is_stale)) return false;
    return op.is<Map>() || (is_sparse(element, axes) &&
                            Dependents(op, ops_[gather_]).may_differ(std::span(ops_).subspan(maker->second)));
  }

  // An element of a new tensor that has only the points which `element` takes over `axes`.
  Element recomputed(const Element& element, const std::vector<Axis>& axes) {
    for (const auto& [wanted, found] : known_) {
      if (wanted == element) return found;
    }
    if (!can_recompute(element, axes)) return element;
    const Op& maker = ops_[makers_.at(element.value)];
    Op op{.kind = maker.kind, .location = maker.location, .label = maker.label};
    std::ranges::copy_if(axes, std::back_inserter(op.axes),
                         [&](const Axis& axis) { return read(element).depends_on(axis.var); });
    for (Axis& axis : op.axes) axis.role = Role::Free;
    Element result{function_.new_tensor(element.value->name, element.value->dtype, op.result_shape()),
                   op.result_vars()};
    Substitution point;
    auto next = element.at.begin();
    for (const Axis& axis : maker.axes)
      axis.role == Role::Reduced ? op.axes.push_back(axis) : point.set(axis.var, *next++);
    ++depth_;
    for (const Expr& operand : maker.operands) op.operands.push_back(recomputed(operand, point, op.axes));
    --depth_;

    Substitution rename;
    for (Axis& axis : op.axes) {
      const Axis own = function_.new_axis(as_symbol(axis.var)->name, axis.extent, axis.role);
      rename.set(std::exchange(axis, own).var, own.var);
    }
    op.results = {result.value};
    made_.push_back(substitute(std::move(op), rename));
    known_.emplace_back(element, result);
    return result;
  }

  Function& function_;
  std::vector<Op>& ops_;
  std::map<Value, int> makers_;
  std::map<Value, int> written_;  // where each buffer last was

  // For the gather at hand.
  int gather_ = 0;
  std::vector<Op> made_;
  std::vector<std::pair<Element, Element>> known_;
  size_t depth_ = 0;
};

}  // namespace

bool recompute_gathers(Function& function) {
  bool changed = false;
  for_each_region(function.body, [&](Region& region) { changed |= Recomputer(function, region.ops).run(); });
  return changed;
}

}  // namespace tilewright::passes
