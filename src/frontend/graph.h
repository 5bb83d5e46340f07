// The state of a kernel that is being built.
#pragma once

#include <set>

#include "frontend/aliases.h"
#include "jit/program.h"
#include "tilewright/builder.h"

namespace tilewright::frontend {

// Beyond this, a compilation would take minutes. It is nearly always a Python loop, unrolled by tracing.
inline constexpr int kMaxOperations = 20'000;
// The same with a copy for each call of a subroutine, which costs much less.
inline constexpr int kMaxCalledOperations = 400'000;

// Text in which sizes stay symbolic, so that a call can fill in their values.
using Message = decltype(ir::Requirement::message);

enum class Raises : uint8_t { ValueError, IndexError };

// A region that is being traced: the function's body, a loop's, or an arm of a branch.
struct Scope {
  bool is_loop = false;
  bool open = true;   // what it has made can be used
  bool left = false;  // it has come to a Break that is always taken
  std::vector<ir::Op> ops;
  std::set<Index, ir::IndexLess> checked;       // facts that hold from here on, as "at most zero"
  std::map<Index, Index, ir::IndexLess> known;  // expressions and elements, and what stands for them
};

class Graph {
 public:
  ir::Function function;
  std::vector<jit::Parameter> parameters;
  std::map<std::string, Index> named_sizes;
  std::map<std::string, int64_t> tiles;
  std::string label;
  std::function<SourceLocation()> locate;
  Aliases aliases;
  int called_operations = 0;  // that the calls so far stand for

  [[nodiscard]] bool is_open() const { return open_; }
  [[nodiscard]] bool is_full() const { return operations_ >= kMaxOperations; }
  [[nodiscard]] ir::Location location() const;

  // ---- Regions.

  [[nodiscard]] const std::vector<std::shared_ptr<Scope>>& scopes() const { return scopes_; }
  [[nodiscard]] const std::shared_ptr<Scope>& scope() const { return scopes_.back(); }
  void enter(std::shared_ptr<Scope> scope);
  void leave();

  // How much has been recorded outside the scopes.
  struct Mark {
    int operations = 0;
    int failures = 0;
    int aliases = 0;
    int requirements = 0;
    int called_operations = 0;
  };
  [[nodiscard]] Mark mark() const {
    return {operations_, length(function.failures), aliases.now(), length(function.requirements),
            called_operations};
  }
  // If `scope` is open, leaves it and those within, and forgets what has been recorded since the mark.
  void discard(const Scope& scope, const Mark& since);

  // ---- Symbols.

  // The later of two answers holds for an expression that has symbols of both.
  enum class Origin : uint8_t { Call, OpenScope, ClosedScope, AnotherKernel };
  [[nodiscard]] Origin origin(const Index& index) const;
  [[nodiscard]] bool known_at_call(const Index& index) const { return origin(index) == Origin::Call; }
  [[nodiscard]] bool known_at_call(const ir::Atom& symbol) const { return !symbols_.at(&symbol).scope; }
  Index new_integer(std::string name, ir::Interval bounds = {});
  // Makes a symbol usable in the present scope.
  void define(const Index& symbol, std::optional<Index> ceiling = std::nullopt);
  // A bound on a size that is known at the call, if there is one.
  [[nodiscard]] std::optional<Index> ceiling(const Index& size) const;

  // What stands for this expression or element, if anything does. One that `may_change` is not taken from
  // outside a loop, whose body might go on to write it.
  [[nodiscard]] std::optional<Index> recall(const Index& expression, bool may_change) const;
  void forget_elements(const ir::Value& array);

  // ---- Operations and checks.

  void add(ir::Op op);
  // Has each call check the fact: before it starts if possible, and otherwise here.
  void require(const Index& at_most_zero, const Message& otherwise, Raises raises);
  // The same for integer arithmetic. If `at_call`, it is checked before the call starts, wherever it stands.
  void require_no_overflow(const Index& at_most_zero, const Message& otherwise, bool at_call);
  // Adds a failure and gives its number. `late` puts the name that an array has at the end, if it has one, in
  // place of a part of the message.
  int add(ir::Failure failure, const std::map<int, ir::Value>& late = {});
  // Has each call check that the product of `factors` and `constant` is within the limit.
  void limit(Shape factors, int64_t constant);

  Kernel finish();
  void close();

 private:
  struct Symbol {
    Index symbol;                  // keeps the atom's address from being reused
    std::shared_ptr<Scope> scope;  // null if a call gives its value
    std::optional<Index> ceiling;
  };
  struct Limited {
    int64_t constant = 0;
    ir::Location location;
  };

  void check(const Index& at_most_zero, const Message& otherwise, ir::Failure failure, bool unconditional);

  bool open_ = true;
  int operations_ = 0;
  std::vector<std::shared_ptr<Scope>> scopes_ = {std::make_shared<Scope>()};
  std::map<const ir::Atom*, Symbol> symbols_;
  std::vector<std::map<int, ir::Value>> late_names_;  // for each failure
  std::map<Shape, Limited, ir::IndexLess> limited_;
};

// Whether it is a sum of products of symbols, with no quotient, minimum or lookup.
bool is_polynomial(const Index& index);

}  // namespace tilewright::frontend
