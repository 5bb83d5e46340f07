// Builds formulas on bits. Whatever only moves, masks or flips bits folds into one step that says where each
// bit comes from, so all the ways to spell a field of some bytes give the same step.
#pragma once

#include "ir/decoding.h"

namespace tilewright::passes {

// Steps are known by their numbers, and equal ones share one.
class StepBuilder {
 public:
  int constant(ir::Scalar value);
  int item(int source, DType dtype);  // all the bits of one
  int apply(ir::Fn fn, DType dtype, std::vector<int> operands);
  int look_up(int index, std::vector<ir::Scalar> items);
  int look_up(int index, int table, DType dtype);

  struct Facts {
    std::vector<ir::Bit> inputs;  // the bits that it depends on, in the order in which it comes to them
    ir::Interval range;
    bool wraps = false;  // or may
    bool reads_table = false;
  };
  [[nodiscard]] const ir::Step& operator[](int step) const { return steps_[step]; }
  [[nodiscard]] const Facts& facts(int step) const { return facts_[step]; }
  [[nodiscard]] const ir::Scalar* value(int step) const;  // null unless it is a constant

  // The steps that `roots` need, with their bits renamed, as a list of their own. Renumbers `roots` for it.
  // An int64 becomes an int32 if it fits.
  std::vector<ir::Step> extract(std::span<int> roots, const std::function<ir::Bit(ir::Bit)>& rename) const;

 private:
  int add(ir::Step step);
  int from_bits(DType dtype, std::vector<ir::Bit> bits);
  [[nodiscard]] Facts find_facts(const ir::Step& step) const;
  [[nodiscard]] std::optional<std::vector<ir::Bit>> bits_of(int step) const;
  [[nodiscard]] std::optional<std::vector<ir::Bit>> moved_bits(ir::Fn fn, DType dtype,
                                                               const std::vector<int>& operands) const;

  std::vector<ir::Step> steps_;
  std::vector<Facts> facts_;
  std::map<ir::Step, int> known_;
};

}  // namespace tilewright::passes
