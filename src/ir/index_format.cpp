// An Index as text.
#include "ir/index.h"
#include "ir/value.h"
#include "support/support.h"

namespace tilewright::ir {
namespace {

class Formatter {
 public:
  Formatter(Syntax syntax, const std::function<std::string(const Atom&)>& name, const Formulas& known)
      : syntax_(syntax), name_(name), known_(known) {}

  [[nodiscard]] std::string sum(const Index& index) const {
    std::vector<Term> all(terms(index).begin(), terms(index).end());
    std::ranges::stable_partition(all, [](const Term& term) { return term.factor > 0; });
    const bool constant_first = all.empty() || (all[0].factor < 0 && offset(index) > 0);
    std::string out = constant_first ? number(offset(index)) : "";
    const auto append = [&](int64_t factor, const std::string& body) {
      const bool negate = factor < 0 && factor != Interval{}.low;
      const int64_t size = negate ? -factor : factor;
      out += out.empty() ? (negate ? "-" : "") : (negate ? " - " : " + ");
      out += body.empty() ? number(size) : size == 1 ? body : number(size) + " * " + body;
    };
    for (const Term& term : all) append(term.factor, atom(term, term.factor != 1));
    if (!constant_first && offset(index) != 0) append(offset(index), "");
    return out;
  }

 private:
  [[nodiscard]] std::string number(int64_t value) const {
    return syntax_ == Syntax::Cpp && value == Interval{}.low ? text("(", value + 1, " - 1)")
                                                             : std::to_string(value);
  }

  [[nodiscard]] std::string operand(const Index& index) const {
    if (offset(index) == 0 && terms(index).size() == 1 && terms(index)[0].factor == 1) {
      const Term& only = terms(index)[0];
      if (only.atom->kind != Atom::Kind::Product) return atom(only, true);
    }
    return index.constant() ? sum(index) : "(" + sum(index) + ")";
  }

  [[nodiscard]] std::string atom(const Term& term, bool in_product) const {
    if (!known_.empty()) {
      if (const auto held = known_.find(from_term({term.atom, 1})); held != known_.end()) return held->second;
    }
    const Atom& a = *term.atom;
    const auto call = [&](const char* function) {
      const char* prefix = syntax_ == Syntax::Cpp                            ? "tl::"
                           : syntax_ == Syntax::Python || function[0] == '_' ? ""
                                                                             : "T.";
      return text(prefix, function, "(", sum(a.operands[0]), ", ", sum(a.operands[1]), ")");
    };
    const auto infix = [&](const char* op) {
      return join(a.operands, op, [&](const Index& x) { return operand(x); });
    };
    switch (a.kind) {
      case Atom::Kind::Symbol:
      case Atom::Kind::Lookup: return name_(a);
      case Atom::Kind::Product: return infix(" * ");
      case Atom::Kind::Min: return call("min");
      case Atom::Kind::Max: return call("max");
      default: break;
    }
    const bool quotient = a.kind == Atom::Kind::Div;
    // C++ truncates, and traps on zero.
    if (syntax_ == Syntax::Cpp && (bounds(a.operands[0]).low < 0 || bounds(a.operands[1]).low <= 0)) {
      return call(quotient ? "floor_div" : "floor_mod");
    }
    // TileLang-Ascend writes any division as that of C++.
    const bool truncates = syntax_ == Syntax::TileLangAscend;
    const bool is_unknown = syntax_ == Syntax::TileLang && !a.operands[1].constant();  // see arithmetic.py
    if (is_unknown || ((truncates || syntax_ == Syntax::TileLang) && bounds(a.operands[1]).low <= 0) ||
        (truncates && bounds(a.operands[0]).low < 0))
      return call(quotient ? "_floor_divide" : "_remainder");
    if (truncates) return call(quotient ? "truncdiv" : "truncmod");
    const std::string body = infix(!quotient ? " % " : syntax_ == Syntax::Cpp ? " / " : " // ");
    return in_product ? "(" + body + ")" : body;
  }

  Syntax syntax_;
  const std::function<std::string(const Atom&)>& name_;
  const Formulas& known_;
};

}  // namespace

std::string format(const Index& index, Syntax syntax, const std::function<std::string(const Atom&)>& name,
                   const Formulas& known) {
  return Formatter(syntax, name, known).sum(index);
}

}  // namespace tilewright::ir

namespace tilewright {

std::string to_string(const Index& index) {
  return ir::format(index, ir::Syntax::Python, [](const ir::Atom& atom) {
    return atom.array ? text(atom.array->name, "[", join(atom.operands), "]") : atom.name;
  });
}

std::ostream& operator<<(std::ostream& out, const Index& index) { return out << to_string(index); }

}  // namespace tilewright
