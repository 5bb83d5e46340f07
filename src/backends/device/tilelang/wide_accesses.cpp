#include "backends/device/tilelang/wide_accesses.h"

#include <numeric>

#include "support/support.h"

namespace tilewright::tilelang {

using namespace ir;

bool is_done_item_by_item(const Expr& expr, bool relaxed) {
  constexpr std::array kInVectors{Fn::Add, Fn::Sub,  Fn::Mul,   Fn::Divide, Fn::Neg,
                                  Fn::Log, Fn::Sqrt, Fn::Rsqrt, Fn::Tanh,   Fn::Bitcast};
  return std::ranges::any_of(expr.nodes, [&](const Node& node) {
    const auto* apply = std::get_if<Apply>(&node.what);
    if (apply == nullptr) return false;
    const DType from = expr.nodes[apply->operands[0]].dtype;
    if (apply->fn == Fn::Convert) return from == DType::Bool || !is_float(node.dtype);
    return apply->fn == Fn::Exp ? relaxed : !contains(kInVectors, apply->fn);
  });
}

int64_t known_factor(const Index& size, const Region& task, int64_t most) {
  int64_t factor = std::gcd(offset(size), most);
  for (const Term& term : terms(size)) {
    const Atom& atom = *term.atom;
    int64_t own = 1;
    if (term.factor % factor == 0) continue;
    if (atom.kind == Atom::Kind::Min || atom.kind == Atom::Kind::Max)
      own = known_factor(atom.operands[0], task, known_factor(atom.operands[1], task, factor));
    walk(task, [&](const Op& op) {
      const auto* let = op.as<Let>();
      if (let != nullptr && atom.kind == Atom::Kind::Symbol && symbol_id(let->symbol) == atom.id)
        own = known_factor(let->value, task, factor);
    });
    factor = std::gcd(factor, own * (term.factor % factor));
  }
  return factor;
}

int64_t run_length(const Element& element, const Op& op, const device::Nest& nest,
                   const device::Placement& placement) {
  if (placement.find(element.value) != nullptr || nest.axes.empty() || element.at.empty() ||
      element.value->dtype == DType::Bool)
    return 1;
  const Axis& axis = op.axes[nest.axes.back()];
  const auto moves = [&](const Index& at) { return depends_on(at, axis.var); };
  if (slope(element.at.back(), axis.var) != Index(1) || std::ranges::count_if(element.at, moves) > 1)
    return 1;
  int64_t run = std::gcd(nest.sizes.back(), kWidestAccess / item_size(element.value->dtype));
  for (const Index& x : {axis.extent, element.at.back() - axis.var})
    run = known_factor(x, placement.task, run);
  return element.at.size() == 1 ? run : known_factor(element.value->shape.back(), placement.task, run);
}

}  // namespace tilewright::tilelang
