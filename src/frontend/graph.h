// The state of a kernel that is being built.
#pragma once

#include <set>

#include "frontend/handle.h"
#include "jit/program.h"
#include "tilewright/builder.h"

namespace tilewright::frontend {

// Beyond this, a compilation would take minutes. It is nearly always a Python loop, unrolled by tracing.
inline constexpr int kMaxOperations = 20'000;

class Graph {
 public:
  ir::Function function;
  std::vector<jit::Parameter> parameters;
  std::map<std::string, Index> named_sizes;
  std::map<std::string, int64_t> tiles;
  std::string label;
  std::function<SourceLocation()> locate;

  [[nodiscard]] bool is_open() const { return open_; }
  [[nodiscard]] bool is_full() const { return operations_ >= kMaxOperations; }
  [[nodiscard]] ir::Location location() const;
  // Whether each symbol in `index` is one of this kernel's integers.
  [[nodiscard]] bool owns(const Index& index) const;

  Index new_integer(std::string name, ir::Interval bounds = {});
  void add(ir::Op op);
  // Keeps the first requirement of each fact.
  void add(ir::Requirement requirement);
  // Has each call check that the product of `factors` and `constant` is within the limit.
  void limit(Shape factors, int64_t constant);

  Kernel finish();
  void close();

 private:
  struct Limited {
    int64_t constant = 0;
    ir::Location location;
  };

  bool open_ = true;
  int operations_ = 0;
  std::set<const ir::Atom*> symbols_;
  std::set<Index, ir::IndexLess> required_;
  std::map<Shape, Limited, ir::IndexLess> limited_;
};

}  // namespace tilewright::frontend
