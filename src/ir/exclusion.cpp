#include "ir/exclusion.h"

#include <cmath>

#include "support/support.h"

namespace tilewright::ir {
namespace {

// Its answers are nodes of a bool, or kNever.
class ExclusionFinder {
 public:
  ExclusionFinder(bool through_sums, const Makers& makers) : through_sums_(through_sums), makers_(makers) {}

  std::optional<Exclusion> run(const Expr& value, Scalar nothing) {
    const int found = equals(b_.splice(value), nothing, false);
    return found == kNever ? std::nullopt : std::optional(Exclusion{b_.finish(found), has_sum_});
  }

 private:
  static constexpr int kNever = -1;

  int both(int a, int b) { return a == kNever || b == kNever ? kNever : b_.apply(Fn::BitAnd, {a, b}); }
  int either(int a, int b) { return a == kNever ? b : b == kNever ? a : b_.apply(Fn::BitOr, {a, b}); }

  // The formula of an element of a Map, or else the node itself.
  int opened(int node) {
    const auto* element = std::get_if<Element>(&b_[node].what);
    const Op* maker = element != nullptr && !has_lookup(*element) ? makers_(element->value) : nullptr;
    if (maker == nullptr || !maker->is<Map>() || --steps_ < 0) return node;
    Substitution at;
    for (size_t a = 0; a < maker->axes.size(); ++a) at.set(maker->axes[a].var, element->at[a]);
    return opened(b_.splice(maker->operands[0], at));
  }

  // Where a node is `wanted`. A term of a sum is compared with that, if it looks like a mask.
  int equals(int original, Scalar wanted, bool is_term) {
    const Node node = b_[opened(original)];
    if (const auto* value = std::get_if<Scalar>(&node.what))
      return *value == wanted ? b_.constant(from_integer(DType::Bool, 1)) : kNever;
    const auto* element = std::get_if<Element>(&node.what);
    const auto* apply = std::get_if<Apply>(&node.what);
    const Op* maker = element != nullptr ? makers_(element->value) : nullptr;
    const bool is_data = element != nullptr && (maker == nullptr || !maker->is<Contract>());
    if (is_term && (is_data || (apply != nullptr && apply->fn == Fn::Log))) {
      const DType wide = node.dtype == DType::Float64 ? node.dtype : DType::Float32;
      return b_.apply(Fn::Equal, {b_.convert(original, wide), b_.constant(convert(wanted, wide))});
    }
    return apply == nullptr || --steps_ < 0 ? kNever : result_equals(*apply, wanted, is_term);
  }

  int result_equals(const Apply& apply, Scalar wanted, bool is_term) {
    const auto [a, b, c] = apply.operands;
    const double number = to_double(wanted);
    const Scalar opposite = from_double(wanted.dtype, -number);
    const bool is_infinite = std::isinf(number);
    switch (apply.fn) {
      case Fn::Where: {
        const int chosen = both(a, equals(b, wanted, is_term));
        return either(chosen, both(b_.apply(Fn::BitNot, {a}), equals(c, wanted, is_term)));
      }
      case Fn::Convert: {
        const Scalar before = convert(wanted, b_.dtype(a));
        return to_double(before) == number ? equals(a, before, is_term) : kNever;
      }
      case Fn::Neg: return is_infinite ? equals(a, opposite, is_term) : kNever;
      case Fn::Exp: return wanted.bits == 0 ? equals(a, lowest(wanted.dtype), false) : kNever;
      case Fn::Mul: return either(scaled(a, b, wanted), scaled(b, a, wanted));
      case Fn::Divide: return scaled(a, b, wanted);
      case Fn::Add:
      case Fn::Sub: {
        if (!is_infinite || !through_sums_ || (number > 0 && !is_term)) return kNever;
        const int first = equals(a, wanted, true);
        const int found = either(first, equals(b, apply.fn == Fn::Add ? wanted : opposite, true));
        has_sum_ = has_sum_ || found != kNever;
        return found;
      }
      default: return kNever;
    }
  }

  // A factor or a divisor that is positive and finite leaves zero and infinity as they are.
  int scaled(int node, int scale, Scalar wanted) {
    const DType dtype = wanted.dtype;
    if (!is_float(dtype) || (wanted.bits != 0 && !std::isinf(to_double(wanted)))) return kNever;
    const int found = equals(node, wanted, false);
    if (found == kNever) return kNever;
    const int is_positive = b_.apply(Fn::Less, {b_.constant(from_integer(dtype, 0)), scale});
    return both(found, both(is_positive, b_.apply(Fn::Less, {scale, b_.constant(highest(dtype))})));
  }

  bool through_sums_;
  const Makers& makers_;
  ExprBuilder b_;
  bool has_sum_ = false;
  int steps_ = 200;  // formulas share nodes, and this walks them as trees
};

}  // namespace

std::optional<Exclusion> find_exclusion(const Expr& value, Scalar nothing, bool through_sums,
                                        const Makers& makers) {
  return ExclusionFinder(through_sums, makers).run(value, nothing);
}

}  // namespace tilewright::ir
