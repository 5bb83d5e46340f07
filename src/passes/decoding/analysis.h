// Finds the Decoding that an operand of a product spells out, if it has one.
#pragma once

#include "ir/decoding.h"
#include "passes/decoding/formulas.h"

namespace tilewright::passes {

struct Decoded {
  std::shared_ptr<const ir::Decoding> decoding;
  std::vector<ir::Element> sources;  // the first item of each, in the turn that a point of the depth is in
};

class DecodingAnalysis {
 public:
  DecodingAnalysis(ir::Function& function, const Formulas& formulas)
      : function_(function), formulas_(formulas) {}

  // `axes` are those of the operand, and the last is the depth. Blocks will be no longer than `block`, and
  // turns a multiple of it.
  std::optional<Decoded> find(const ir::Expr& operand, const std::vector<ir::Axis>& axes, int block);

  // A source's first item, as the item with this number among those that one weight reads.
  struct Start {
    int weight;
    int item;
  };
  struct Result {
    std::shared_ptr<const ir::Decoding> decoding;
    std::vector<Start> starts;
  };

 private:
  ir::Function& function_;
  const Formulas& formulas_;
  std::map<std::string, Result> known_;  // by the formula's content, since a model repeats a few
};

}  // namespace tilewright::passes
