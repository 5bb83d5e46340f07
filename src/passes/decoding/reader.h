// Works out one weight of a turn as steps on the items of storage that it reads. Its position in the turn is
// a constant, so every shift by position, and every choice among the parts of a concatenation, folds away.
#pragma once

#include "passes/decoding/formulas.h"
#include "passes/decoding/steps.h"

namespace tilewright::passes {

// Ends the analysis of an operand that is not decoded as it is multiplied.
struct Undecodable : std::exception {
  explicit Undecodable(bool needs_longer_turn = false) : needs_longer_turn(needs_longer_turn) {}
  bool needs_longer_turn;
};

// An operand, at position `period * turn + weight` of its depth.
struct Turns {
  const Formulas& formulas;
  const ir::Expr& operand;
  Index depth;
  Index turn;
  int period;
};

class Reader {
 public:
  explicit Reader(Turns turns) : turns_(std::move(turns)) {}

  int read(int weight);  // may throw Undecodable

  // An element of a buffer, or a table that starts there. Steps know it by its number.
  struct Item {
    ir::Element element;
    int weight;  // the first that read it
    int table_axis = -1;
    int table_size = 0;
  };
  std::vector<Item> items;
  StepBuilder steps;

 private:
  int evaluate(const ir::Expr& expr, const ir::Substitution& bind);
  int position(Index index, DType dtype);
  [[nodiscard]] std::optional<Index> as_position(int step) const;
  int apply(ir::Fn fn, DType dtype, std::vector<int> operands);
  int element(ir::Element element);
  int stored(const ir::Element& element);
  int computed(const ir::Element& element);
  std::optional<int> looked_up_in_table(const ir::Element& element);
  [[nodiscard]] bool is_constant(const ir::Value& array);

  Turns turns_;
  int weight_ = 0;
  // Steps that stand for positions which are not constants. Their bits have sources below any real one.
  std::map<int, Index> positions_;
  std::map<ir::Value, std::map<std::vector<Index>, int, ir::IndexLess>> known_;
  std::map<ir::Value, bool> constants_;
};

}  // namespace tilewright::passes
