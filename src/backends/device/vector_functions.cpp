#include "backends/device/vector_functions.h"

#include "backends/device/instructions.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;
using enum Fn;

constexpr DType kFloat = DType::Float32;
constexpr DType kInt = DType::Int32;

class Rewriter {
 public:
  Rewriter(const Expr& expr, const Op& op) : expr_(expr), op_(op) {}

  Expr run() {
    const std::vector<bool> is_scalar = scalar_nodes(expr_);
    const auto moves = node_axes(expr_, op_, wide_axes(op_));
    for (size_t n = 0; n < expr_.nodes.size(); ++n) {
      const Node& node = expr_.nodes[n];
      const auto* apply = std::get_if<Apply>(&node.what);
      if (apply == nullptr) {
        const int leaf = b_.splice({{node}});
        copies_.push_back(node.dtype == DType::Float64 ? b_.convert(leaf, kFloat) : leaf);
      } else {
        copies_.push_back(is_scalar[n] && moves[n].empty() ? as_it_is(node) : rewritten(node));
      }
    }
    return b_.finish(for_scalars(copies_.back()));
  }

 private:
  int f(Fn fn, int a) { return b_.apply(fn, {a}); }
  int f(Fn fn, int a, int b) { return b_.apply(fn, {a, b}); }
  int real(double x) { return b_.constant(from_double(kFloat, x)); }
  int whole(int64_t x) { return b_.constant(from_integer(kInt, x)); }
  int where(int test, int a, int b) { return b_.apply(Where, {test, a, b}); }

  // ---- A condition is a `test`, which compares floats; a `mask` of 1 and 0; or a bool of the scalar unit.
  int test(Fn fn, int a, int b) { return *tests_.insert(f(fn, a, b)).first; }
  int from_mask(int mask) {
    const int own = test(NotEqual, mask, real(0));
    masks_[own] = mask;
    return own;
  }
  int mask(int condition) {
    if (masks_.contains(condition)) return masks_[condition];
    return tests_.contains(condition) ? where(condition, real(1), real(0)) : b_.convert(condition, kFloat);
  }
  int as_test(int condition) { return tests_.contains(condition) ? condition : from_mask(mask(condition)); }
  int for_scalars(int node) {
    return tests_.contains(node) ? b_.convert(b_.convert(mask(node), kInt), DType::Bool) : node;
  }
  int complement(int mask) { return f(Add, f(Mul, mask, real(-1)), real(1)); }

  int as_it_is(const Node& node) {
    const auto& apply = std::get<Apply>(node.what);
    const auto x = [&](int i) { return for_scalars(copies_[apply.operands[i]]); };
    if (apply.fn == Convert) return b_.convert(x(0), node.dtype == DType::Float64 ? kFloat : node.dtype);
    if (apply.fn == Bitcast) return b_.bitcast(x(0), node.dtype);
    const int arity = info(apply.fn).arity;
    return arity == 1 ? f(apply.fn, x(0)) : arity == 2 ? f(apply.fn, x(0), x(1)) : where(x(0), x(1), x(2));
  }

  int rewritten(const Node& node) {
    const auto& apply = std::get<Apply>(node.what);
    const Fn fn = apply.fn;
    const int a = copies_[apply.operands[0]];
    const int b = copies_[apply.used().back()];
    const DType dtype = b_.dtype(b);
    std::optional<int> own;
    if (fn == Where) {
      own = choice(a, copies_[apply.operands[1]], b);
    } else if (fn == Convert) {
      own = conversion(a, node.dtype);
    } else if (dtype == DType::Bool && (tests_.contains(a) || tests_.contains(b))) {
      own = logic(fn, mask(a), mask(b));
    } else if (dtype == kInt) {
      own = info(fn).domain == Domain::Comparison ? comparison(apply, a, b) : of_integers(fn, a);
    } else if (dtype == kFloat) {
      own = info(fn).domain == Domain::Comparison ? test(fn, a, b) : of_floats(fn, a);
    }
    return own ? *own : as_it_is(node);
  }

  std::optional<int> choice(int condition, int a, int b) {
    const DType dtype = b_.dtype(a);
    if (dtype == DType::Bool) return from_mask(where(as_test(condition), mask(a), mask(b)));
    if (is_float(dtype))
      return b_.convert(where(as_test(condition), b_.convert(a, kFloat), b_.convert(b, kFloat)), dtype);
    if (dtype != kInt || !tests_.contains(condition)) return std::nullopt;
    const int takes = b_.convert(mask(condition), kInt);
    return f(Add, f(Mul, takes, a), f(Mul, f(Add, f(Mul, takes, whole(-1)), whole(1)), b));
  }

  std::optional<int> conversion(int x, DType to) {
    const DType from = b_.dtype(x);
    if (tests_.contains(x)) return b_.convert(is_float(to) ? mask(x) : b_.convert(mask(x), kInt), to);
    if (to == DType::Bool && (from == kFloat || from == kInt))
      return test(NotEqual, b_.convert(x, kFloat), real(0));
    if (from != kFloat || !is_integer(to) || item_size(to) >= 4) return std::nullopt;
    const int most = f(Minimum, b_.convert(x, kInt), whole(to_integer(highest(to))));
    return b_.convert(f(Maximum, most, whole(to_integer(lowest(to)))), to);
  }

  int logic(Fn fn, int a, int b) {
    if (fn == BitXor) return test(NotEqual, a, b);
    return from_mask(fn == BitNot ? complement(a) : f(fn == BitAnd ? Mul : Maximum, a, b));
  }

  // A difference that has wrapped is still not 0.
  int comparison(const Apply& apply, int a, int b) {
    if (const auto own = of_positions(apply)) return *own;
    const Fn fn = apply.fn;
    const auto minus = [&](int x, int y) { return y == whole(0) ? x : f(Sub, x, y); };
    const int gap = fn == Less        ? minus(f(Minimum, a, b), b)
                    : fn == LessEqual ? minus(f(Minimum, a, b), a)
                                      : minus(a, b);
    return test(fn == Less || fn == NotEqual ? NotEqual : Equal, b_.convert(gap, kFloat), real(0));
  }

  // A mask compares a row with a column. The row is exact as floats, so rounding the column changes nothing.
  std::optional<int> of_positions(const Apply& apply) {
    const auto* position = std::get_if<Iota>(&expr_.nodes[apply.operands[0]].what);
    const auto* limit = std::get_if<Scalar>(&expr_.nodes[apply.operands[1]].what);
    const std::vector<int> axes = wide_axes(op_);
    if (position == nullptr || limit == nullptr || axes.empty()) return std::nullopt;
    const Index& lane = op_.axes[axes.back()].var;
    const Index row = lane * slope(position->index, lane).value_or(0);
    const Index column = to_integer(*limit) - (position->index - row);
    const auto is_within = [](const Index& x, int64_t most) {
      return -most < bounds(x).low && bounds(x).high < most;
    };
    if (!is_within(row, 1 << 23) || !is_within(column, 1 << 30) || has_lookup(position->index))
      return std::nullopt;
    return test(apply.fn, b_.convert(b_.iota(row, kInt), kFloat), b_.convert(b_.iota(column, kInt), kFloat));
  }

  std::optional<int> of_integers(Fn fn, int x) {
    switch (fn) {
      case Neg: return f(Mul, x, whole(-1));
      case Abs: return f(Maximum, x, f(Mul, x, whole(-1)));
      case Relu: return f(Maximum, x, whole(0));
      default: return std::nullopt;
    }
  }

  // The coefficients go from the constant term up.
  int polynomial(int x, std::initializer_list<double> coefficients) {
    int sum = -1;
    for (auto c = std::rbegin(coefficients); c != std::rend(coefficients); ++c)
      sum = sum < 0 ? real(*c) : f(Add, f(Mul, x, sum), real(*c));
    return sum;
  }

  // `near` where |x| is less than `border`, and else `far` with the sign of x. NaN takes the first.
  int odd(int x, double border, int near, int far) {
    const int signed_far = where(test(Less, x, real(0)), f(Mul, far, real(-1)), far);
    return where(test(LessEqual, real(border), f(Abs, x)), signed_far, near);
  }

  std::optional<int> of_floats(Fn fn, int x) {
    switch (fn) {
      case Neg: return f(Mul, x, real(-1));
      case Relu: return f(Maximum, x, real(0));
      case Rsqrt: return f(Divide, real(1), f(Sqrt, x));  // the instruction of that name is an estimate
      case Exp2: return f(Power, real(2), x);
      case Tan: return f(Divide, f(Sin, x), f(Cos, x));
      case Log1p: {
        // The quotient makes up for the rounding of the sum.
        const int sum = f(Add, x, real(1));
        const int added = f(Add, sum, real(-1));
        const int mended =
            where(test(Less, x, real(1e8)), f(Mul, f(Log, sum), f(Divide, x, added)), f(Log, sum));
        return where(test(Equal, added, real(0)), x, mended);
      }
      case Tanh: {
        const int grown = f(Add, f(Exp, f(Mul, f(Abs, x), real(2))), real(1));
        const int curve =
            polynomial(f(Mul, x, x), {1, -0.3333328, 0.1333141, -0.05373652, 0.02062817, -0.005692296});
        return odd(x, 0.625, f(Mul, x, curve), f(Add, f(Divide, real(-2), grown), real(1)));
      }
      case Erf: {
        const int curve = polynomial(f(Mul, x, x), {1.128379, -0.3761263, 0.1128363, -0.0268554, 0.005191214,
                                                    -0.0008034805, 7.93335e-05});
        const int log_rest =
            polynomial(f(Add, f(Minimum, f(Abs, x), real(4)), real(-1)),
                       {-1.849606, -2.638932, -0.843437, -0.04044157, 0.008389261, -0.0009197671});
        return odd(x, 1, f(Mul, x, curve), complement(f(Exp, log_rest)));
      }
      default: return std::nullopt;
    }
  }

  const Expr& expr_;
  const Op& op_;
  ExprBuilder b_;
  std::vector<int> copies_;  // of each node
  std::set<int> tests_;
  std::map<int, int> masks_;  // of the tests that were made from one
};

}  // namespace

Expr in_vector_functions(const Expr& expr, const Op& op) { return Rewriter(expr, op).run(); }

}  // namespace tilewright::device
