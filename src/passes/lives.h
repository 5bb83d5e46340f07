// The live ranges of a task's arrays, and which arrays can use the same memory.
#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Steps count operations in program order, with a chain as one.
struct Life {
  int first = 0;
  int last = 0;
  [[nodiscard]] bool meets(const Life& other) const { return first <= other.last && other.first <= last; }
};

class Lives {
 public:
  explicit Lives(const ir::Region& task) { visit(task); }

  // In order of definition. Tiles that never leave a chain are left out.
  std::vector<ir::Value> arrays;
  std::map<ir::Value, Life> of;

  // The pairs among a loop's inputs, parameters, yields and results that need no copy from one to the other,
  // each as (later, earlier).
  [[nodiscard]] std::vector<std::pair<ir::Value, ir::Value>> carried_in_place(const ir::Region& task) const;

 private:
  void define(const ir::Value& array);
  void use(const ir::Value& array);
  void visit(const ir::Region& region);

  int step_ = 0;
};

}  // namespace tilewright::passes
