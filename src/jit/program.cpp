#include "jit/program.h"

#include "codegen/cpu/emit.h"
#include "ir/print.h"
#include "ir/support.h"
#include "jit/cache.h"
#include "jit/host.h"
#include "passes/pipeline.h"

namespace tilewright::jit {
namespace {

std::string generate(const ir::Function& function, const Target& target) {
  return cpu::emit(passes::lower(function, target), target);
}

}  // namespace

std::string suffix(const ir::Location& location) {
  return location.file.empty() ? "" : text(" (", location.file, ":", location.line, ")");
}

Program::Program(ir::Function function, std::vector<Parameter> parameters, std::vector<DynamicShape> shapes)
    : function(std::move(function)),
      parameters(std::move(parameters)),
      shapes(std::move(shapes)),
      symbol_count(this->function.integers.empty() ? 0 : ir::symbol_id(this->function.integers.back()) + 1) {}

tl::Entry Program::entry() const {
  if (const tl::Entry ready = entry_.load(std::memory_order_acquire)) return ready;
  const std::scoped_lock lock(mutex_);
  if (!library_) {
    const Target target = host_target();
    library_.emplace(load_or_build(ir::print(function), target, [&] { return generate(function, target); }));
    entry_.store(library_->entry(), std::memory_order_release);
  }
  return library_->entry();
}

std::string Program::source() const { return generate(function, host_target()); }

}  // namespace tilewright::jit
