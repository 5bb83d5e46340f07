#include "frontend/graph.h"

#include "ir/verify.h"

namespace tilewright::frontend {

ir::Location Graph::location() const {
  if (!locate) return {};
  SourceLocation found = locate();
  return {std::move(found.file), found.line};
}

bool Graph::owns(const Index& index) const {
  bool owned = true;
  ir::for_each_symbol(index, [&](const ir::Atom& symbol) { owned = owned && symbols_.contains(&symbol); });
  return owned;
}

Index Graph::new_integer(std::string name, ir::Interval bounds) {
  const Index& symbol = function.integers.emplace_back(function.new_symbol(std::move(name), bounds));
  symbols_.insert(ir::as_symbol(symbol));
  return symbol;
}

void Graph::add(ir::Op op) {
  op.location = location();
  op.label = label;
  function.body.ops.push_back(std::move(op));
  ++operations_;
}

void Graph::add(ir::Requirement requirement) {
  if (!required_.insert(requirement.at_most_zero).second) return;
  requirement.location = location();
  function.requirements.push_back(std::move(requirement));
}

void Graph::limit(Shape factors, int64_t constant) {
  std::ranges::sort(factors, ir::IndexLess{});
  Limited& largest = limited_[factors];
  if (constant > largest.constant) largest = {constant, location()};
}

Kernel Graph::finish() {
  std::vector<jit::DynamicShape> shapes;
  for (const auto& [factors, largest] : limited_) {
    shapes.push_back({factors, largest.location});
    shapes.back().shape.emplace_back(largest.constant);
  }
  close();
  ir::verify(function, "the builder");
  return jit::KernelAccess::wrap(
      std::make_shared<jit::Program>(std::move(function), std::move(parameters), std::move(shapes)));
}

void Graph::close() {
  open_ = false;
  locate = nullptr;
}

}  // namespace tilewright::frontend
