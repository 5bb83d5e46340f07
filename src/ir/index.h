// The inside of an Index: a polynomial over atoms, in one canonical form, and what can be asked of it.
#pragma once

#include <functional>
#include <limits>
#include <ostream>
#include <span>
#include <vector>

#include <map>
#include "tilewright/index.h"

namespace tilewright {

std::ostream& operator<<(std::ostream& out, const Index& index);
Index ceil_div(const Index& a, const Index& b);

namespace ir {

// Inclusive bounds. The extremes of int64 stand for "unbounded".
struct Interval {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();
};
inline constexpr Interval kNonNegative{.low = 0};

struct Array;

struct Atom {
  enum class Kind : uint8_t { Symbol, Product, Div, Mod, Min, Max, Lookup };
  Kind kind = Kind::Symbol;
  Interval bounds;
  std::vector<Index> operands;  // a product's are single atoms, in order; a lookup's its indices; else two

  // Symbols only.
  int id = -1;  // its identity: unique within a function, and small
  std::string name;
  std::optional<Index> limit;  // the symbol is less than this

  // Lookups only; see value.h.
  std::shared_ptr<Array> array;
  bool optional = false;
};

struct Term {
  std::shared_ptr<const Atom> atom;
  int64_t factor;
};

// An Index is offset + the sum of its terms.
int64_t offset(const Index& index);
std::span<const Term> terms(const Index& index);
Index from_term(const Term& term);

Index make_symbol(int id, std::string name, Interval bounds, std::optional<Index> limit = std::nullopt);
// The symbol that `index` is, or null if it is anything else.
const Atom* as_symbol(const Index& index);
int symbol_id(const Index& symbol);

// A total order, for containers.
int compare(const Index& a, const Index& b);
struct IndexLess {
  bool operator()(const Index& a, const Index& b) const { return compare(a, b) < 0; }
  bool operator()(const std::vector<Index>& a, const std::vector<Index>& b) const;
};

Interval bounds(const Index& index);
// True only if a <= b whatever the symbols hold.
bool provably_at_most(const Index& a, const Index& b);

// Whether it would take hundreds of terms to write out. Parts are shared, but every walk repeats them, so a
// few steps such as `k = k - k // 2` can make that exponential.
bool is_long(const Index& index);

void for_each_symbol(const Index& index, const std::function<void(const Atom&)>& visit);
void for_each_lookup(const Index& index, const std::function<void(const Atom&)>& visit);  // inner ones first
bool depends_on(const Index& index, const Index& symbol);
// How much `index` grows with each step of `symbol`, if it is linear in it.
std::optional<Index> slope(const Index& index, const Index& symbol);

// Replaces symbols, all at once, and simplifies.
class Substitution {
 public:
  void set(const Index& symbol, Index value);
  Index operator()(const Index& index) const;
  std::vector<Index> operator()(const std::vector<Index>& indices) const;

  // If set, this may replace the symbols that `set` has not.
  std::function<std::optional<Index>(const Atom&)> on_symbol;
  // If set, this may replace each lookup, after its indices have been substituted.
  std::function<Index(const Atom&)> on_lookup;

 private:
  [[nodiscard]] std::optional<Index> apply(const Atom& atom) const;
  [[nodiscard]] std::optional<Index> apply(const Index& index) const;
  std::vector<std::pair<int, Index>> values_;
};

// `values` holds each symbol's value at its id, and `read` gives a lookup's (0 without it). Overflow wraps,
// as it does in generated code.
int64_t evaluate(const Index& index, std::span<const int64_t> values,
                 const std::function<int64_t(const Atom&)>& read = nullptr);

// The expression as Python, as C++ over tilelib, or as either TileLang. `name` spells symbols and lookups.
enum class Syntax : uint8_t { Python, Cpp, TileLang, TileLangAscend };
// Parts that variables already hold, with the names of those.
using Formulas = std::map<Index, std::string, IndexLess>;
std::string format(const Index& index, Syntax syntax, const std::function<std::string(const Atom&)>& name,
                   const Formulas& known = {});

Index product(std::span<const Index> factors);

}  // namespace ir
}  // namespace tilewright
