#include "interpreter/checker.h"

#include <utility>

#include "interpreter/failure.h"
#include "support/support.h"

namespace tilewright::interpreter {

Checker::Checker(Memory& memory) : memory_(memory) {
  memory.observe = [this](const ir::Value& array, int64_t element, bool written) {
    if (array->space == ir::Space::Buffer) touch(array, element, written);
  };
}

void Checker::allocated(const ir::Value& buffer) {
  written_[buffer].assign(memory_.value(ir::product(buffer->shape)), false);
  // Each iteration has one of its own.
  for (ParallelLoop& loop : loops_) loop.shared.erase(buffer);
}

void Checker::enter_parallel(const ir::Op& loop) {
  loops_.push_back({loop.axes[0].var});
  ir::walk(loop.regions[0], [&](const ir::Op& op) {
    if (const auto* store = op.as<ir::Store>()) loops_.back().shared.try_emplace(store->target.value);
  });
}

void Checker::returned(const ir::Op& alloc) {
  const std::vector<bool>& written = written_.at(alloc.results[0]);
  const auto missed = std::find(written.begin(), written.end(), false);
  if (missed == written.end()) return;
  throw ValueError(text(describe(alloc.results[0], missed - written.begin()),
                        " is returned but never written", suffix(alloc.location)));
}

void Checker::touch(const ir::Value& array, int64_t element, bool written) {
  if (const auto shadow = written_.find(array); shadow != written_.end()) {
    if (!written && !shadow->second[element]) {
      throw ValueError(
          text(describe(array, element), " is read before it is written", suffix(op_->location)));
    }
    shadow->second[element] = true;
  }
  for (ParallelLoop& loop : loops_) {
    const auto shadow = loop.shared.find(array);
    if (shadow == loop.shared.end()) continue;
    Iterations& first = shadow->second[element];
    const int64_t iteration = memory_.value(loop.iteration);
    const auto conflict = [&](int64_t other, std::string_view how) {
      if (other < 0 || other == iteration) return;
      throw ValueError(text("the iterations of a parallel loop must be independent, but ",
                            describe(array, element), " is ", how, " in iteration ", other, " and ",
                            written ? "written" : "read", " in iteration ", iteration,
                            suffix(op_->location)));
    };
    conflict(first.writer, "written");
    if (written) conflict(first.reader, "read");
    int64_t& own = written ? first.writer : first.reader;
    if (own < 0) own = iteration;
  }
}

std::string Checker::describe(const ir::Value& array, int64_t element) {
  std::vector<int64_t> at = memory_.block(array).shape;
  for (auto axis = at.rbegin(); axis != at.rend(); ++axis) {
    const int64_t size = std::exchange(*axis, element % *axis);
    element /= size;
  }
  if (array->name.empty()) return text("element [", join(at), "] of a tensor");
  return at.empty() ? array->name : text(array->name, "[", join(at), "]");
}

}  // namespace tilewright::interpreter
