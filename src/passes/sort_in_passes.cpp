// Each item becomes a 64-bit key that ends with its position, so no two are equal and the sort is stable. A
// short row is sorted by counting the smaller keys, in two launches. A long one goes through a bitonic
// network.
#include "passes/sort_in_passes.h"

#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

constexpr int kPositionBits = 30;
constexpr int64_t kLongestCounted = 1 << 14;

class PassSorter {
 public:
  PassSorter(Function& function, const Op& sort)
      : function_(function), sort_(sort), along_(sort.find(Role::Ordered)), size_(sort.axes[along_].extent) {}

  std::vector<Op> run() && {
    std::vector<Op> ops;
    const Value values = map(ops, "items", [&](Point& p) { return p.splice(sort_, 0); });
    const Value indices = map(ops, "indices", [&](Point& p) { return p.splice(sort_, 1); });
    const Value keys = function_.new_buffer("keys", DType::Int64, sort_.result_shape());
    ops.push_back({.kind = Alloc{}, .results = {keys}});
    store(ops, keys, [&](Point& p) { return key(p, p.read(values), p.read(indices)); });
    ops.push_back({.kind = If{size_ - kLongestCounted},
                   .regions = {{.ops = by_network(keys)}, {.ops = by_counting(keys)}}});

    const Value order = function_.new_buffer("order", DType::Int32, keys->shape);
    ops.push_back({.kind = Alloc{}, .results = {order}});
    store(ops, order, [&](Point& p) {
      return p.convert(p.apply(Fn::BitAnd, {p.read(keys), p.int64((int64_t{1} << kPositionBits) - 1)}),
                       DType::Int32);
    });
    const auto moved = [&](Point& p, const Value& x) {
      return p.read(x, lookup({order, p.at}, kNonNegative));
    };
    define(ops, sort_.results[0], [&](Point& p) {
      return p.apply(Fn::Where,
                     {p.is_negative(moved(p, indices)), p.constant(lowest(values->dtype)), moved(p, values)});
    });
    define(ops, sort_.results[1], [&](Point& p) { return moved(p, indices); });
    return ops;
  }

 private:
  // An expression in the making, at one point of the sort's axes.
  struct Point : ExprBuilder {
    std::vector<Index> at;
    int along = 0;

    [[nodiscard]] Index position() const { return at[along]; }
    int read(const Value& x) { return element({x, at}); }
    int read(const Value& x, const Index& elsewhere) {
      Element other{x, at};
      other.at[along] = elsewhere;
      return element(other);
    }
    int splice(const Op& op, int operand) {
      Substitution here;
      for (size_t a = 0; a < at.size(); ++a) here.set(op.axes[a].var, at[a]);
      return ExprBuilder::splice(op.operands[operand], here);
    }
    int int64(int64_t value) { return constant(from_integer(DType::Int64, value)); }
    int is_negative(int x) { return apply(Fn::Less, {x, constant(from_integer(dtype(x), 0))}); }
  };
  using Formula = std::function<int(Point&)>;

  Op over_items(const Formula& formula) {
    Op op{.kind = Map{}, .location = sort_.location, .label = sort_.label};
    for (const Axis& axis : sort_.axes) op.axes.push_back(function_.new_axis("i", axis.extent));
    Point point;
    point.at = op.result_vars(), point.along = along_;
    op.operands = {point.finish(formula(point))};
    return op;
  }

  void define(std::vector<Op>& ops, const Value& result, const Formula& formula) {
    ops.emplace_back(over_items(formula)).results = {result};
  }

  Value map(std::vector<Op>& ops, const std::string& name, const Formula& formula) {
    Op& op = ops.emplace_back(over_items(formula));
    return op.results.emplace_back(function_.new_tensor(name, op.operands[0].dtype(), op.result_shape()));
  }

  void store(std::vector<Op>& ops, const Value& buffer, const Formula& formula) {
    Op& op = ops.emplace_back(over_items(formula));
    op.kind = Store{{buffer, op.result_vars()}};
  }

  // Numbers first, in their order; then NaN; then absent items.
  int key(Point& p, int value, int index) const {
    constexpr int64_t kPastNumbers = int64_t{1} << 31;
    const bool is_real = is_float(p.dtype(value));
    int rank = p.convert(is_real ? p.bitcast(value, DType::Int32) : value, DType::Int64);
    if (is_real) {  // from a sign and a magnitude, so that the two zeros are equal
      rank =
          p.apply(Fn::Where, {p.is_negative(rank), p.apply(Fn::Sub, {p.int64(-kPastNumbers), rank}), rank});
    }
    if (sort_.as<Sort>()->descending) rank = p.apply(Fn::Sub, {p.int64(-1), rank});
    if (is_real)
      rank = p.apply(Fn::Where, {p.apply(Fn::NotEqual, {value, value}), p.int64(kPastNumbers), rank});
    rank = p.apply(Fn::Where, {p.is_negative(index), p.int64(kPastNumbers + 1), rank});
    return p.apply(Fn::BitOr, {p.apply(Fn::ShiftLeft, {rank, p.int64(kPositionBits)}), p.iota(p.position())});
  }

  // At each point, combines `term` over the whole row.
  Value across(std::vector<Op>& ops, const std::string& name, Fn combine,
               const std::function<int(Point&, const Index&)>& term) {
    const Axis other = function_.new_axis("other", size_, Role::Reduced);
    Value result = map(ops, name, [&](Point& p) { return term(p, other.var); });
    ops.back().kind = Reduce{combine};
    ops.back().axes.push_back(other);
    return result;
  }

  std::vector<Op> by_counting(const Value& keys) {
    std::vector<Op> ops;
    const Value places = across(ops, "places", Fn::Add, [&](Point& p, const Index& other) {
      return p.convert(p.apply(Fn::Less, {p.read(keys, other), p.read(keys)}), DType::Int32);
    });
    // Only the position in a key is needed from here on.
    const Value sources = across(ops, "sources", Fn::Add, [&](Point& p, const Index& other) {
      const int is_here = p.apply(Fn::Equal, {p.read(places, other), p.iota(p.position(), DType::Int32)});
      return p.apply(Fn::Where,
                     {is_here, p.iota(other, DType::Int32), p.constant(from_integer(DType::Int32, 0))});
    });
    store(ops, keys, [&](Point& p) { return p.convert(p.read(sources), DType::Int64); });
    return ops;
  }

  Index let(std::vector<Op>& ops, const std::string& name, const Index& value, Interval range) {
    Index symbol = function_.new_symbol(name, range);
    ops.push_back({.kind = Let{symbol, value}});
    return symbol;
  }

  // An index has no powers, so this multiplies in a factor for each bit of the exponent.
  Index power_of_two(std::vector<Op>& ops, const Index& exponent) {
    Index power = 1;
    for (int bit = 1; bit < kPositionBits; bit *= 2) {
      const Index factor = 1 + floor_mod(floor_div(exponent, bit), 2) * ((int64_t{1} << bit) - 1);
      power = let(ops, "power", power * factor, {1, int64_t{1} << kPositionBits});
    }
    return power;
  }

  // The smaller of two keys always goes first, so a key whose partner is past the end stays where it is.
  void exchange(std::vector<Op>& ops, const Value& keys,
                const std::function<Index(const Index&)>& partner_of) {
    const Value next = map(ops, "exchanged", [&](Point& p) {
      const Index partner = partner_of(p.position());
      const int own = p.read(keys);
      const int other = p.read(keys, max(min(partner, size_ - 1), 0));
      const int is_first = p.apply(Fn::Less, {p.iota(p.position()), p.iota(partner)});
      const int kept = p.apply(
          Fn::Where, {is_first, p.apply(Fn::Minimum, {own, other}), p.apply(Fn::Maximum, {own, other})});
      return p.apply(Fn::Where, {p.apply(Fn::Less, {p.iota(partner), p.iota(size_)}), kept, own});
    });
    store(ops, keys, [&](Point& p) { return p.read(next); });
  }

  std::vector<Op> by_network(const Value& keys) {
    const Axis level = function_.new_axis("level", kPositionBits);
    std::vector<Op> merge;  // of sorted runs, in pairs
    const Index run = power_of_two(merge, level.var);
    merge.push_back({.kind = Break{run + 1 - size_}});
    exchange(merge, keys, [&](const Index& i) { return i + 2 * run - 1 - 2 * floor_mod(i, 2 * run); });
    const Axis step = function_.new_axis("step", level.var);
    std::vector<Op> halve;
    const Index distance = power_of_two(halve, max(level.var - 1 - step.var, 0));
    exchange(halve, keys, [&](const Index& i) {
      return i + distance - 2 * distance * floor_mod(floor_div(i, distance), 2);
    });
    merge.push_back({.kind = Loop{}, .axes = {step}, .regions = {{.ops = std::move(halve)}}});
    return {{.kind = Loop{}, .axes = {level}, .regions = {{.ops = std::move(merge)}}}};
  }

  Function& function_;
  const Op& sort_;
  int along_;
  Index size_;
};

}  // namespace

bool sort_in_passes(Function& function) {
  bool found = false;
  for_each_region(function.body, [&](Region& region) {
    std::vector<Op> ops;
    for (Op& op : region.ops) {
      if (op.is<Sort>() && !op.axes[op.find(Role::Ordered)].extent.constant() &&
          item_size(op.operands[0].dtype()) == 4) {
        std::ranges::move(PassSorter(function, op).run(), std::back_inserter(ops));
        found = true;
      } else {
        ops.push_back(std::move(op));
      }
    }
    region.ops = std::move(ops);
  });
  return found;
}

}  // namespace tilewright::passes
