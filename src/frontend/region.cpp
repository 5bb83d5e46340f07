#include "frontend/region.h"

namespace tilewright::frontend {

Region::Region(const Operation& op, bool is_loop)
    : graph_(op.graph()), start_(graph_->mark()), scope_(std::make_shared<Scope>(Scope{.is_loop = is_loop})) {
  if (is_loop && std::ranges::count_if(graph_->scopes(), &Scope::is_loop) >= kMaxNestedLoops) {
    op.fail("run-time loops may be nested at most ", kMaxNestedLoops, " deep");
  }
  if (length(graph_->scopes()) > kMaxNestedRegions) {
    op.fail("run-time loops and branches may be nested at most ", kMaxNestedRegions, " deep");
  }
  graph_->enter(scope_);
}

void Region::require_innermost(const Operation& op) const {
  if (graph_->scope() != scope_)
    op.fail("loops and branches must end in the reverse of the order in which they began");
}

std::shared_ptr<Graph> graph_of(Builder& builder) { return handle(builder.scalar(0)).graph; }

}  // namespace tilewright::frontend
