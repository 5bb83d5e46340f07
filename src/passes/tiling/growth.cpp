#include "passes/tiling/growth.h"

#include <bit>
#include <numeric>

#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

template <class Combine>
Degrees combined(Degrees a, const Degrees& b, Combine combine) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = combine(a[i], b[i]);
  return a;
}

Degrees greater(const Degrees& a, const Degrees& b) { return combined(a, b, std::ranges::max); }
Degrees lesser(const Degrees& a, const Degrees& b) { return combined(a, b, std::ranges::min); }
Degrees times(const Degrees& a, const Degrees& b) { return combined(a, b, std::plus{}); }

// The degrees of symbols, and so of any index. Another symbol grows as its limit does, or not at all.
struct Growth {
  std::map<int, Degrees> symbols;

  [[nodiscard]] Degrees of(const Index& index) const {
    Degrees most{};
    for (const Term& term : terms(index)) most = greater(most, of(*term.atom));
    return most;
  }

  [[nodiscard]] Degrees of(const Atom& atom) const {
    if (atom.kind == Atom::Kind::Lookup) return {};
    if (atom.kind == Atom::Kind::Symbol) {
      const auto known = symbols.find(atom.id);
      return known != symbols.end() ? known->second : atom.limit ? of(*atom.limit) : Degrees{};
    }
    if (atom.kind == Atom::Kind::Product) return of_product(atom.operands);
    const Degrees a = of(atom.operands[0]);
    const Degrees b = of(atom.operands[1]);
    if (atom.kind == Atom::Kind::Div) return greater(combined(a, b, std::minus{}), {});
    return atom.kind == Atom::Kind::Max ? greater(a, b) : lesser(a, b);
  }

  [[nodiscard]] Degrees of_product(std::span<const Index> factors) const {
    Degrees all{};
    for (const Index& factor : factors) all = times(all, of(factor));
    return all;
  }

  [[nodiscard]] Degrees of_points(const Op& op) const {
    Degrees all{};
    for (const Axis& axis : op.axes) all = times(all, of(axis.extent));
    return all;
  }
};

// With up to four sizes, every subset is a direction. With more, the directions are each size alone and all
// together.
std::map<int, Degrees> directions(const std::set<int>& sizes) {
  constexpr size_t kCount = Degrees{}.size();
  const bool every_set = sizes.size() <= std::bit_width(kCount);
  std::map<int, Degrees> all;
  for (const int id : sizes) {
    const size_t number = all.size();
    for (size_t d = 0; d < kCount; ++d)
      all[id][d] = (every_set ? ((d + 1) >> number & 1) != 0 : d == number || d + 1 == kCount) ? 1 : 0;
  }
  return all;
}

void collect_sizes(const Index& index, std::set<int>& sizes, bool through_limits) {
  for_each_symbol(index, [&](const Atom& symbol) {
    if (through_limits && symbol.limit) return collect_sizes(*symbol.limit, sizes, true);
    sizes.insert(symbol.id);
  });
}

Degrees work_in(std::span<const Op> ops, Growth& growth) {
  Degrees most{};
  for (const Op& op : ops) {
    if (const auto* let = op.as<Let>()) growth.symbols[symbol_id(let->symbol)] = growth.of(let->value);
    const Degrees points = growth.of_points(op);
    most = greater(most, points);
    for (const Region& inner : op.regions) most = greater(most, times(points, work_in(inner.ops, growth)));
  }
  return most;
}

}  // namespace

WorkLimit::WorkLimit(const Group& group) {
  const std::vector<const Op*> members = group.members();
  std::set<int> sizes;
  for (const Op* op : members) {
    for (const Axis& axis : op->axes) collect_sizes(axis.extent, sizes, false);
  }
  const Growth growth{directions(sizes)};
  for (const Op* op : members) limit_ = greater(limit_, growth.of_points(*op));
  sizes_ = growth.symbols;
}

int WorkLimit::excess(std::span<const Op> ops) const {
  if (sizes_.empty()) return 0;
  Growth growth{sizes_};
  const Degrees beyond = combined(greater(work_in(ops, growth), limit_), limit_, std::minus{});
  return std::accumulate(beyond.begin(), beyond.end(), 0);
}

Given::Given(const Function& function) {
  for (const Index& symbol : function.integers) integers_.insert(symbol_id(symbol));
  for (const auto* buffers : {&function.arguments, &function.results}) {
    for (const Value& buffer : *buffers) shapes_.insert(buffer->shape);
  }
}

bool Given::is_outgrown_by(const Array& tensor) const {
  std::set<int> sizes;
  for (const Index& size : tensor.shape) collect_sizes(size, sizes, true);
  // A size that is read from data, with no limit, may be anything.
  std::erase_if(sizes, [&](int id) { return !integers_.contains(id); });
  const Growth growth{directions(sizes)};
  Degrees given{};
  for (const Shape& shape : shapes_) given = greater(given, growth.of_product(shape));
  return greater(growth.of_product(tensor.shape), given) != given;
}

}  // namespace tilewright::passes
