#include "backends/device/tilelang/scalars.h"

#include <cmath>

namespace tilewright::tilelang {
namespace {

using namespace ir;
using Binds = Code::Binds;

Code truth(const Index& index, const Spell& spell) {
  if (bounds(index).low > 0 || bounds(index).high <= 0) return {bounds(index).low > 0 ? "True" : "False"};
  const std::span<const Term> parts = terms(index);
  const Atom& atom = *parts[0].atom;
  if (parts.size() == 1 && std::abs(parts[0].factor) == 1 &&
      (atom.kind == Atom::Kind::Min || atom.kind == Atom::Kind::Max)) {
    const bool needs_both = (atom.kind == Atom::Kind::Min) == (parts[0].factor > 0);
    const Code a = truth(atom.operands[0] * parts[0].factor + offset(index), spell);
    const Code b = truth(atom.operands[1] * parts[0].factor + offset(index), spell);
    const std::string_view neutral = needs_both ? "True" : "False";
    if (a.text == neutral || b.text == neutral) return a.text == neutral ? b : a;
    return {text(a.within(Binds::Comparison), needs_both ? " and " : " or ", b.within(Binds::Comparison)),
            Binds::Logic};
  }
  Index above;
  for (const Term& term : parts) above = above + (term.factor > 0 ? from_term(term) : 0);
  const bool or_equal = offset(index) == 1;
  const Index rest = index - above - (or_equal ? 1 : 0);
  if (above == 0) {
    const int64_t limit = offset(rest);
    return {text(spell(limit - rest), or_equal ? " <= " : " < ", limit), Binds::Comparison};
  }
  return {text(spell(above), or_equal ? " >= " : " > ", spell(-rest)), Binds::Comparison};
}

Code cast(const Code& value, DType dtype) {
  return {text("T.cast(", value.text, ", ", type_name(dtype), ")")};
}

Code choice(const Code& condition, const Code& a, const Code& b, Syntax syntax) {
  if (syntax == Syntax::TileLangAscend)
    return {text("T.Select(", condition.text, ", ", a.text, ", ", b.text, ")")};
  return {text(a.within(Binds::Logic), " if ", condition.within(Binds::Logic), " else ", b.text),
          Binds::Choice};
}

// TileLang's simplifier takes it that no signed integer wraps, and that no float is NaN or infinite. It
// cannot see into this.
Code opaque(const Code& value, DType dtype, Syntax syntax) {
  return {syntax == Syntax::TileLang
              ? text("_opaque(", value.text, ", ", type_name(dtype), ")")
              : text("T.call_extern(", type_name(dtype), R"(, "", )", value.text, ")")};
}

// Whether that simplifier could find a float to be zero, and so drop what it is added to or multiplied by.
bool may_fold_to_zero(const Expr& expr, int at) {
  const Match may{[](const Scalar& x) { return to_double(x) == 0; }, [](const Iota&) { return true; },
                  [](const Element&) { return false; },
                  [&](const Apply& x) {
                    const auto folds = [&](int operand) { return may_fold_to_zero(expr, operand); };
                    if (x.fn == Fn::Where) return std::ranges::any_of(x.used().subspan(1), folds);
                    if (x.fn != Fn::Convert) return false;
                    return std::holds_alternative<Apply>(expr.nodes[x.operands[0]].what)
                               ? !is_float(expr.nodes[x.operands[0]].dtype)
                               : folds(x.operands[0]);
                  }};
  return std::visit(may, expr.nodes[at].what);
}

Code wrapped(const Code& value, DType dtype, Syntax syntax) {
  return syntax == Syntax::TileLang ? Code{text("_wrapped(", value.text, ", ", type_name(dtype), ")")}
                                    : opaque(cast(value, dtype), dtype, syntax);
}

Code converted(const Code& value, DType from, DType to) {
  if (to == DType::Bool) return {text(value.within(Binds::Bits), " != 0"), Binds::Comparison};
  if (is_float(from) && is_integer(to)) {
    return {text("_saturate(", value.text, ", ", literal(lowest(to), true), ", ", literal(highest(to), true),
                 ")")};
  }
  return cast(value, to);
}

// NumPy's arcsin is C's asin.
std::string name_in_c(Fn fn) {
  const std::string_view own = info(fn).name;
  return own.starts_with("arc") ? text("a", own.substr(3)) : text(own);
}

}  // namespace

std::string positive(const Index& index, const Spell& spell) { return truth(index, spell).text; }

std::string type_name(DType dtype) { return string_literal(name(dtype)); }

std::string literal(Scalar value, bool typed) {
  const DType dtype = value.dtype;
  if (is_storage(dtype)) return cast({literal(convert(value, DType::Float32))}, dtype).text;
  if (dtype == DType::Bool) return cast({text(value.bits)}, dtype).text;
  std::string number = to_string(value);
  if (is_float(dtype) && !std::isfinite(to_double(value))) {
    return text("T.", dtype, "(float(\"", std::isnan(to_double(value)) ? "nan" : number, "\"))");
  }
  if (is_float(dtype) && number.find_first_of(".e") == std::string::npos) number += ".0";
  return !typed && (dtype == DType::Int32 || dtype == DType::Float32) ? number
                                                                      : text("T.", dtype, "(", number, ")");
}

Code only_where(const std::vector<std::string>& conditions, const Code& value, Scalar otherwise,
                Syntax syntax) {
  if (conditions.empty()) return value;
  return choice({join(conditions, " and "), Binds::Logic}, value, {literal(otherwise)}, syntax);
}

Code alone(const Code& condition, Syntax syntax) {
  return syntax == Syntax::TileLang ? Code{text("_alone(", condition.text, ")")} : condition;
}

Code applied(const Expr& expr, const Node& node, std::span<const Code> earlier, Latitude latitude,
             bool is_bounded, Syntax syntax) {
  const Apply& apply = std::get<Apply>(node.what);
  const Fn fn = apply.fn;
  const bool relaxed = latitude.relaxed;
  const DType dtype = expr.nodes[apply.used().back()].dtype;
  // C++ would widen a narrow integer, and not wrap the result.
  const bool widens = is_integer(dtype) && item_size(dtype) < 4 && info(fn).domain <= Domain::Bits;
  // TileLang's simplifier fails on a sum that holds the least int32, and it subtracts to compare.
  const auto is_least = [&](int at) {
    const auto* constant = std::get_if<Scalar>(&expr.nodes[at].what);
    return constant != nullptr && *constant == lowest(DType::Int32);
  };
  const bool meets_least = info(fn).arity == 2 && std::ranges::any_of(apply.used(), is_least);
  const bool is_arithmetic = contains(std::array{Fn::Add, Fn::Sub, Fn::Mul, Fn::Divide, Fn::Neg}, fn);
  const bool may_wrap = is_integer(dtype) && is_arithmetic && (!is_bounded || meets_least);
  const bool is_unsigned = may_wrap && !widens && syntax == Syntax::TileLang;  // since C++ takes it so too
  const bool rounds_product =
      fn == Fn::Mul && is_float(dtype) && !latitude.contracts && syntax == Syntax::TileLang;
  const auto operand = [&](size_t i, bool typed = false) {
    const auto* constant = std::get_if<Scalar>(&expr.nodes[apply.operands[i]].what);
    const bool hides =
        is_float(dtype) && is_arithmetic && !rounds_product && may_fold_to_zero(expr, apply.operands[i]);
    const Code own = constant != nullptr && (typed || hides || is_unsigned) ? Code{literal(*constant, true)}
                                                                            : earlier[apply.operands[i]];
    if (is_unsigned) return Code{text("_unsigned(", own.text, ")")};
    return hides ? opaque(own, dtype, syntax) : widens ? cast(own, DType::Int32) : own;
  };
  const auto done = [&](const Code& result) {
    if (may_wrap || (widens && !is_bounded)) return wrapped(result, dtype, syntax);
    return widens ? cast(result, dtype) : result;
  };
  const auto infix = [&](const char* op, Binds binds) {
    const auto tighter = static_cast<Binds>(static_cast<int>(binds) + 1);
    const bool associates = binds == Binds::Sum || binds == Binds::Product;
    return done(
        {text(operand(0).within(associates ? binds : tighter), " ", op, " ", operand(1).within(tighter)),
         binds});
  };
  const auto call = [&](std::string_view function) {
    const bool typed = function.starts_with('_');
    return done({text(function, "(", operand(0, typed).text,
                      info(fn).arity == 2 ? ", " + operand(1, typed).text : "", ")")});
  };
  if (meets_least && (fn == Fn::Add || fn == Fn::Sub) && !is_unsigned) {
    const Code flipped = infix("^", Binds::Bits);
    return fn == Fn::Sub && is_least(apply.operands[0]) ? Code{"-(" + flipped.text + ")", Binds::Sign}
                                                        : flipped;
  }
  if (meets_least && node.dtype == DType::Bool) {
    if (fn == Fn::Less ? is_least(apply.operands[1]) : fn == Fn::LessEqual && is_least(apply.operands[0]))
      return {literal(from_integer(DType::Bool, fn == Fn::Less ? 0 : 1))};
    const bool differs = fn == Fn::Less || fn == Fn::NotEqual;
    return {text("(", infix("^", Binds::Bits).text, differs ? ") != 0" : ") == 0"), Binds::Comparison};
  }
  const bool is_bool = dtype == DType::Bool;
  switch (fn) {
    case Fn::Add: return infix("+", Binds::Sum);
    case Fn::Sub:
      if (!is_float(dtype)) return infix("-", Binds::Sum);
      // TileLang would cancel the terms of (x + y) - y.
      return {text(operand(0).within(Binds::Sum), " + -", operand(1).within(Binds::Atom)), Binds::Sum};
    case Fn::Mul:
      if (rounds_product) return {text("T.fmul(", operand(0).text, ", ", operand(1).text, ")")};
      return infix("*", Binds::Product);
    case Fn::Divide: return infix("/", Binds::Product);
    case Fn::FloorDivide: return call(is_float(dtype) ? "_float_floor_divide" : "_floor_divide");
    case Fn::Remainder: return call(is_float(dtype) ? "_float_remainder" : "_remainder");
    case Fn::Power: return call(is_float(dtype) ? "T.pow" : "_power");
    case Fn::Neg: return done({(is_unsigned ? "0 - " : "-") + operand(0).within(Binds::Atom), Binds::Sign});
    case Fn::Minimum: return call(is_float(dtype) ? "_minimum" : "T.min");
    case Fn::Maximum: return call(is_float(dtype) && !relaxed ? "_maximum" : "T.max");
    case Fn::BitAnd: return is_bool ? infix("and", Binds::Logic) : infix("&", Binds::Bits);
    case Fn::BitOr: return is_bool ? infix("or", Binds::Logic) : infix("|", Binds::Bits);
    case Fn::BitXor: return is_bool ? infix("!=", Binds::Comparison) : infix("^", Binds::Bits);
    case Fn::BitNot:
      return is_bool ? call("_negated") : done({"~" + operand(0).within(Binds::Atom), Binds::Sign});
    case Fn::Relu:
    case Fn::ShiftLeft:
    case Fn::ShiftRight: return call(text("_", info(fn).name));
    case Fn::Equal:
    case Fn::NotEqual:
      // TileLang takes any x to be equal to x.
      if (is_float(dtype) && apply.operands[0] == apply.operands[1])
        return {text(fn == Fn::Equal ? "_negated(" : "", "T.isnan(", operand(0).text,
                     fn == Fn::Equal ? "))" : ")")};
      return infix(fn == Fn::Equal ? "==" : "!=", Binds::Comparison);
    case Fn::Less: return infix("<", Binds::Comparison);
    case Fn::LessEqual: return infix("<=", Binds::Comparison);
    case Fn::Exp: return call(relaxed ? "_weight" : "T.exp");
    case Fn::Round: return call("T.nearbyint");
    case Fn::Where: return choice(operand(0), operand(1), operand(2), syntax);
    case Fn::Convert:
      if (is_integer(dtype) && is_integer(node.dtype) && !is_bounded)
        return wrapped(operand(0), node.dtype, syntax);
      return converted(is_bool ? alone(operand(0), syntax) : operand(0), dtype, node.dtype);
    case Fn::Bitcast:
      if (syntax == Syntax::TileLangAscend)
        return {text("T.reinterpret(", type_name(node.dtype), ", ", operand(0).text, ")")};
      return {text("T.reinterpret(",
                   dtype == DType::Int64 ? text("_unsigned(", operand(0).text, ")") : operand(0).text, ", ",
                   type_name(node.dtype), ")")};
    case Fn::Abs:
      return call(is_integer(dtype) && !widens && syntax == Syntax::TileLang ? "_integer_abs" : "T.abs");
    case Fn::Log:
    case Fn::Log1p:
    case Fn::Sqrt:
    case Fn::Rsqrt:
    case Fn::Tanh:
    case Fn::Erf:
    case Fn::Sin:
    case Fn::Cos:
    case Fn::Floor:
    case Fn::Ceil: return call(text("T.", info(fn).name));
    default:  // CUDA's math library has more than TileLang does, under C's names
      return {text("T.call_pure_extern(", type_name(dtype), ", \"", name_in_c(fn),
                   dtype == DType::Float32 ? "f" : "", "\", ", operand(0).text,
                   info(fn).arity == 2 ? ", " + operand(1).text : "", ")")};
  }
}

}  // namespace tilewright::tilelang
