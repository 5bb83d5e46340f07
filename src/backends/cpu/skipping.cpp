#include "backends/cpu/skipping.h"

#include <cmath>
#include <numeric>

#include "support/support.h"

namespace tilewright::cpu {
namespace {

using namespace ir;

// Counts by bisection, with interval arithmetic, since a window may keep one block of thousands.
class BlockCounter {
 public:
  BlockCounter(const Index& condition, const Axis& blocks, std::span<const Definition> inner,
               const std::vector<int64_t>& values)
      : condition_(condition), blocks_(blocks), inner_(inner), values_(values) {}

  double count(int64_t first, int64_t last) {
    known_ = {{symbol_id(blocks_.var), {static_cast<double>(first), static_cast<double>(last)}}};
    for (const Definition& definition : inner_) {
      const Let& let = *std::get<const Let*>(definition);
      known_.emplace_back(symbol_id(let.symbol), of(let.value));
    }
    const Reach reach = of(condition_);
    if (reach.high <= 0) return 0;
    if (reach.low > 0 || first == last || --steps_ < 0) return static_cast<double>(last - first + 1);
    const int64_t middle = std::midpoint(first, last);
    const double earlier = count(first, middle);
    return earlier + count(middle + 1, last);
  }

 private:
  struct Reach {
    double low;
    double high;
  };

  static Reach times(Reach a, Reach b) {
    const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    return {low, high};
  }

  [[nodiscard]] Reach of(const Index& index) const {
    Reach sum{static_cast<double>(offset(index)), static_cast<double>(offset(index))};
    for (const Term& term : terms(index)) {
      const auto factor = static_cast<double>(term.factor);
      const Reach part = times(of(*term.atom), {factor, factor});
      sum = {sum.low + part.low, sum.high + part.high};
    }
    return sum;
  }

  [[nodiscard]] Reach of(const Atom& atom) const {
    if (atom.kind == Atom::Kind::Lookup) return {0, 0};
    if (atom.kind == Atom::Kind::Symbol) {
      const auto found = std::ranges::find(known_, atom.id, &std::pair<int, Reach>::first);
      const auto value = static_cast<double>(values_[atom.id]);
      return found != known_.end() ? found->second : Reach{value, value};
    }
    Reach a = of(atom.operands[0]);
    if (atom.kind == Atom::Kind::Product) {
      for (const Index& factor : std::span(atom.operands).subspan(1)) a = times(a, of(factor));
      return a;
    }
    const Reach b = of(atom.operands[1]);
    if (atom.kind == Atom::Kind::Min) return {std::min(a.low, b.low), std::min(a.high, b.high)};
    if (atom.kind == Atom::Kind::Max) return {std::max(a.low, b.low), std::max(a.high, b.high)};
    const double divisor = std::max(b.high, 1.0);
    const Reach quotient{std::floor(a.low / divisor), std::floor(a.high / divisor)};
    if (atom.kind == Atom::Kind::Div) return quotient;
    if (quotient.low != quotient.high) return {0, divisor - 1};
    return {a.low - quotient.low * divisor, a.high - quotient.low * divisor};
  }

  const Index& condition_;
  const Axis& blocks_;
  std::span<const Definition> inner_;
  const std::vector<int64_t>& values_;
  std::vector<std::pair<int, Reach>> known_;
  int steps_ = 48;
};

// Over two tasks: a quarter of the way along each axis, and three quarters.
double share_at(const Index& condition, std::span<const Definition> definitions,
                std::vector<int64_t>& values) {
  size_t last = definitions.size() - 1;
  while (!std::holds_alternative<const Axis*>(definitions[last])) --last;
  const Axis& blocks = *std::get<const Axis*>(definitions[last]);
  double sum = 0;
  for (const int64_t quarters : {1, 3}) {
    for (const Definition& definition : definitions.first(last)) {
      if (const auto* const* let = std::get_if<const Let*>(&definition)) {
        values[symbol_id((*let)->symbol)] = evaluate((*let)->value, values);
        continue;
      }
      const Axis& axis = *std::get<const Axis*>(definition);
      const int64_t count = evaluate(axis.extent, values);
      // One is odd and the other even, in case the tiles meet a window's edges in turn.
      const int64_t position = count * quarters / 4;
      values[symbol_id(axis.var)] = count < 8 ? position : position / 2 * 2 + quarters / 2;
    }
    const int64_t count = std::max<int64_t>(evaluate(blocks.extent, values), 1);
    sum += BlockCounter(condition, blocks, definitions.subspan(last + 1), values).count(0, count - 1) /
           static_cast<double>(count);
  }
  return sum / 2;
}

}  // namespace

double share_kept(const Index& condition, std::span<const Definition> definitions,
                  std::vector<int64_t> values) {
  double share = share_at(condition, definitions, values);
  // An integer argument is taken to be small, but it may as well be a length or an offset.
  constexpr int64_t kLong = 1 << 20;
  bool has_arguments = false;
  for_each_symbol(condition, [&](const Atom& symbol) {
    if (symbol.bounds.low >= 0) return;
    values[symbol.id] = kLong;
    has_arguments = true;
  });
  if (has_arguments) share = std::max(share, share_at(condition, definitions, values));
  return share > 0 ? share : 1;
}

}  // namespace tilewright::cpu
