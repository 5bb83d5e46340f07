#include "passes/split_concats.h"

#include <utility>

#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

constexpr int64_t kShortRow = 128;  // which a tile holds whole
constexpr size_t kMostPieces = 4;

// A Concat, and the Maps of it that keep its axis. Each of those tensors is replaced by its pieces.
struct Family {
  std::vector<Index> cuts;
  std::map<Value, int> dimensions;  // which of each tensor's is cut
  std::map<int, int> axes;          // for the operations that read them, by position: the axis to cut, or -1

  // The piece that has this position, if that is certain.
  [[nodiscard]] std::optional<size_t> piece_with(const Index& position) const {
    for (size_t piece = 0; piece + 1 < cuts.size(); ++piece) {
      if (provably_at_most(cuts[piece], position) && provably_at_most(position + 1, cuts[piece + 1]))
        return piece;
    }
    return std::nullopt;
  }
};

class ConcatSplitter {
 public:
  ConcatSplitter(Function& function, std::vector<Op>& ops) : function_(function), ops_(ops) {
    for (int i = 0; i < length(ops); ++i) {
      for (const Value& array : effects_of(ops[i]).reads) readers_[array].push_back(i);
      for (const Value& result : ops[i].results) makers_[result] = &ops[i];
    }
  }

  bool run() {
    for (int i = 0; i < length(ops_); ++i) {
      const std::optional<Family> family = is_candidate(ops_[i]) ? find_family(i) : std::nullopt;
      if (!family) continue;
      for (const auto& [position, axis] : family->axes)
        replaced_[position] = split(ops_[position], axis, *family);
    }
    if (replaced_.empty()) return false;
    std::vector<Op> before = std::exchange(ops_, {});
    for (int i = 0; i < length(before); ++i) {
      if (replaced_.contains(i)) {
        std::ranges::move(replaced_[i], std::back_inserter(ops_));
      } else {
        ops_.push_back(std::move(before[i]));
      }
    }
    return true;
  }

 private:
  [[nodiscard]] bool is_candidate(const Op& op) const {
    if (!op.is<Concat>() || op.operands.size() > kMostPieces ||
        provably_at_most(op.as<Concat>()->cuts.back(), kShortRow))
      return false;
    constexpr size_t kFurthestBack = 32;
    std::vector<Value> sources = arrays_read(op);
    for (size_t i = 0; i < std::min(sources.size(), kFurthestBack); ++i) {
      const auto maker = makers_.find(sources[i]);
      if (maker == makers_.end()) continue;
      if (maker->second->is<Contract>()) return true;
      if (maker->second->is<Map>())
        std::ranges::copy(arrays_read(*maker->second), std::back_inserter(sources));
    }
    return false;
  }

  // The axis of `op` that runs along the whole of the cut dimension, or -1 if each read lies in one piece.
  // Nothing if it reads in any other way.
  static std::optional<int> axis_to_cut(const Op& op, const Family& family) {
    bool can_cut = op.is_primitive();
    for_each_index(op, [&](const Index& index) {
      for_each_lookup(index, [&](const Atom& atom) { can_cut &= !family.dimensions.contains(atom.array); });
    });
    int found = -1;
    for (const Element* element : op.elements()) {
      const auto dimension = family.dimensions.find(element->value);
      if (dimension == family.dimensions.end()) continue;
      const Index& position = element->at[dimension->second];
      if (!has_lookup(position) && family.piece_with(position)) continue;
      const auto axis = std::ranges::find(op.axes, position, &Axis::var);
      if (axis == op.axes.end() || axis->extent != family.cuts.back()) return std::nullopt;
      const int number = static_cast<int>(axis - op.axes.begin());
      const bool sums =
          (op.is<Reduce>() || (op.is<Contract>() && !decodes(op))) && axis->role == Role::Reduced;
      can_cut &= (op.is<Map>() || sums) && (found < 0 || found == number);
      found = number;
    }
    return can_cut ? std::optional(found) : std::nullopt;
  }

  // Nothing if some reader needs a tensor whole, or if none reduces it.
  [[nodiscard]] std::optional<Family> find_family(int concat) const {
    Family family{.cuts = ops_[concat].as<Concat>()->cuts};
    bool is_reduced = false;
    for (std::set<int> waiting{concat}; !waiting.empty(); waiting.erase(waiting.begin())) {
      const int position = *waiting.begin();
      const Op& op = ops_[position];
      const std::optional<int> axis = position == concat ? op.as<Concat>()->axis : axis_to_cut(op, family);
      if (!axis || replaced_.contains(position)) return std::nullopt;
      family.axes[position] = *axis;
      is_reduced |= *axis >= 0 && op.is<Reduce>();
      if (*axis < 0 || op.axes[*axis].role == Role::Reduced) continue;
      family.dimensions[op.results[0]] = *axis;
      if (const auto readers = readers_.find(op.results[0]); readers != readers_.end())
        waiting.insert(readers->second.begin(), readers->second.end());
    }
    return is_reduced ? std::optional(family) : std::nullopt;
  }

  // `expr` reading pieces. What runs along all of them reads `piece`.
  [[nodiscard]] Expr on_pieces(const Expr& expr, const Family& family, size_t piece) const {
    ExprBuilder builder;
    return builder.finish(builder.splice(expr, {}, [&](Element element) {
      if (const auto dimension = family.dimensions.find(element.value);
          dimension != family.dimensions.end()) {
        Index& position = element.at[dimension->second];
        const size_t own = family.piece_with(position).value_or(piece);
        position = position - family.cuts[own];
        element.value = pieces_.at(element.value)[own];
      }
      return builder.element(element);
    }));
  }

  Op piece_of(const Op& op, int cut, const Family& family, size_t piece) {
    Op part{.kind = op.is<Concat>() ? Map{} : op.kind, .location = op.location, .label = op.label};
    for (const Expr& operand :
         op.is<Concat>() ? std::span(op.operands).subspan(piece, 1) : std::span(op.operands))
      part.operands.push_back(on_pieces(operand, family, piece));
    Substitution shift;
    for (int a = 0; a < length(op.axes); ++a) {
      const Axis& axis = op.axes[a];
      const Index extent = a == cut ? family.cuts[piece + 1] - family.cuts[piece] : axis.extent;
      part.axes.push_back(function_.new_axis(as_symbol(axis.var)->name, extent, axis.role));
      shift.set(axis.var, part.axes.back().var + (a == cut ? family.cuts[piece] : 0));
    }
    part.results = {function_.new_tensor(op.results[0]->name, op.results[0]->dtype, part.result_shape())};
    return substitute(std::move(part), shift);
  }

  // The Map that makes a reduction's result from those of its parts.
  static Op combination(const Op& op, const std::vector<Value>& parts) {
    Op map{.kind = Map{}, .axes = op.axes, .results = op.results, .location = op.location, .label = op.label};
    std::erase_if(map.axes, [](const Axis& axis) { return axis.role == Role::Reduced; });
    const Fn combine = op.is<Reduce>() ? op.as<Reduce>()->combine : Fn::Add;
    ExprBuilder builder;
    int all = builder.element({parts[0], map.result_vars()});
    for (const Value& part : std::span(parts).subspan(1))
      all = builder.apply(combine, {all, builder.element({part, map.result_vars()})});
    map.operands = {builder.finish(all)};
    return map;
  }

  std::vector<Op> split(Op op, int cut, const Family& family) {
    if (cut < 0) {
      for (Expr& operand : op.operands) operand = on_pieces(operand, family, 0);
      return {std::move(op)};
    }
    std::vector<Op> ops;
    std::vector<Value>& parts = pieces_[op.results[0]];
    for (size_t piece = 0; piece + 1 < family.cuts.size(); ++piece)
      parts.push_back(ops.emplace_back(piece_of(op, cut, family, piece)).results[0]);
    if (op.axes[cut].role == Role::Reduced) ops.push_back(combination(op, parts));
    return ops;
  }

  Function& function_;
  std::vector<Op>& ops_;
  std::map<Value, std::vector<int>> readers_;
  std::map<Value, const Op*> makers_;
  std::map<Value, std::vector<Value>> pieces_;
  std::map<int, std::vector<Op>> replaced_;  // by position
};

}  // namespace

bool split_concats(Function& function) {
  bool changed = false;
  for_each_region(function.body, [&](Region& region) {
    if (std::ranges::any_of(region.ops, &Op::is<Concat>))
      changed |= ConcatSplitter(function, region.ops).run();
  });
  return changed;
}

}  // namespace tilewright::passes
