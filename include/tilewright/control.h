// Loops, branches and assertions on values that are known only when a kernel runs. A body is traced, in a
// C++ loop that ends when the builder has seen enough:
//
//   Variables v = {{"total", 0}};
//   for (Loop loop(b, {.stop = n}); loop.trace(v);) {
//     for (Branch branch(b, x[{loop.index()}] > 0); branch.trace(v);) {
//       if (branch.holds()) v.at("total") += x[{loop.index()}];
//     }
//   }
//
// Whatever else a body makes cannot be used after it. Writes to elements need no variable. A Loop or a Branch
// that is destroyed before `trace` gives false takes its operations out of the kernel.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "tilewright/builder.h"

namespace tilewright {

// The variables that a body may rebind, and whose values are needed later, by name.
using Variables = std::map<std::string, Tensor>;

// An integer or bool scalar, for use as a size, a bound or an index.
Index to_index(const Tensor& scalar);

struct Range {
  Index start = 0;
  Index stop = 0;
  int64_t step = 1;
  bool parallel =
      false;  // a promise that the iterations are independent: they rebind nothing, and never leave
};

class Loop {
 public:
  Loop(Builder& builder, const Range& range);
  explicit Loop(Builder& builder);  // until `leave_if`
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  // Call it before the body and after it. True: `variables` now holds the values at the start of an
  // iteration, so trace the body. False: it holds those after the loop, less any names that the body added.
  // The body is asked for again, and its last trace discarded, when it shows that a tensor is rebound or a
  // number needs another type. Otherwise a variable keeps its type and shape.
  [[nodiscard]] bool trace(Variables& variables);
  // The loop's variable in the present trace.
  [[nodiscard]] Index index() const;
  // `if condition: break`, for the innermost loop; it may stand in a Branch. The condition is a scalar.
  void leave_if(const Tensor& condition, const Variables& variables);

 private:
  class State;
  std::unique_ptr<State> state_;
};

class Branch {
 public:
  Branch(Builder& builder, const Tensor& condition);  // a scalar
  Branch(const Branch&) = delete;
  Branch& operator=(const Branch&) = delete;
  ~Branch();

  // Call it before each arm and after the last. True: `variables` now holds the values from before the
  // branch, so trace the arm that `holds` names; an arm that can never run is not asked for. False: it holds
  // those after the branch. Arms may add and remove names; a name stays if every arm has it, and then needs
  // one type and shape. An arm that always leaves its loop does not count.
  [[nodiscard]] bool trace(Variables& variables);
  // Whether this is the arm for a true condition.
  [[nodiscard]] bool holds() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

// Ends the call with a ValueError unless all of `condition` is true. The message's integers are filled in.
void require(Builder& builder, const Tensor& condition,
             const std::vector<std::variant<std::string, Index>>& message);

}  // namespace tilewright
