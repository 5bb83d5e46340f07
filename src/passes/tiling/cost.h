// The cost model. It prices the Tile IR that a schedule really gives, so recomputation, packing, copies and
// idle cores need no rules of their own: they are in the IR.
#pragma once

#include <set>

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

// A rough count of the cycles that a Tensor IR operation takes on one core, for any sizes.
Index rough_cycles(const ir::Op& op, const Target& target);

// The run-time size that is probably a Store's batch or token count: its first, unless that is the length of
// its rows.
std::optional<Index> batch_size(const ir::Op& store);

inline constexpr size_t kSingleRowCase = 1;

// An estimate for each of a few typical sets of run-time sizes.
struct Cycles {
  std::array<double, 3> cases{};
  int excess = 0;  // how much faster the work grows than it needs to; see growth.h

  Cycles& operator+=(const Cycles& other) {
    excess += other.excess;
    for (size_t i = 0; i < cases.size(); ++i) cases[i] += other.cases[i];
    return *this;
  }
};

// One compilation serves every run-time size, and must not depend on the sizes of the call that happened to
// come first. So a plan is priced at a few typical ones.
class CostModel {
 public:
  CostModel(const ir::Function& function, const Target& target);

  [[nodiscard]] const Target& target() const { return target_; }

  // The value that it assumes for a size in a large call.
  [[nodiscard]] int64_t typical(const Index& size) const { return ir::evaluate(size, guesses_->values[0]); }

  // Ids in `ops` are below `next_id`.
  [[nodiscard]] Cycles price(std::span<const ir::Op> ops, int next_id) const;
  // One figure to compare by: a geometric mean, so that halving the time of a small call counts as much as
  // halving that of a large one. Any plan without excess ranks before any with it.
  [[nodiscard]] double rank(const Cycles& cycles) const;

  // The same model within a parallel loop of this many iterations, which fill some of the cores.
  [[nodiscard]] CostModel within(int64_t iterations) const;
  // The same model, for large batches alone or for a few rows alone.
  [[nodiscard]] CostModel only_batches(bool large) const;
  // The same model for one call, in which these symbols have these values. Others are small if `few`.
  [[nodiscard]] CostModel at(const std::map<int, int64_t>& known, bool few) const;
  // The same model for a function with only these symbols, each under a new id below `next_id`.
  [[nodiscard]] CostModel renumbered(const std::map<int, int>& ids, int next_id) const;
  // Hashes all that the price depends on, for operations that use only these symbols.
  void identify(Hash& hash, std::span<const Index> symbols) const;
  // The cycles when `symbol` has this value, and other sizes are long.
  [[nodiscard]] double price_at(std::span<const ir::Op> ops, int next_id, const Index& symbol,
                                int64_t value) const;

  // Whether `tensor` would dwarf the arguments and results, as one of queries times keys does.
  [[nodiscard]] bool outgrows_arguments(const ir::Array& tensor) const;

 private:
  // The values that it assumes for a function's symbols.
  struct Guesses {
    std::array<std::vector<int64_t>, 3> values;  // in each case, by id
    std::set<int> batches;                       // those that seem to be token counts
    std::set<int> widths;
    double given_bytes = 0;  // of the arguments and results, in the first case
    bool is_static = false;  // all cases are the same
  };

  [[nodiscard]] CostModel with(Guesses guesses) const;

  Target target_;
  std::shared_ptr<const Guesses> guesses_;
  std::array<double, 3> weights_{};
};

}  // namespace tilewright::passes
