#include "jit/program.h"

#include <cstdlib>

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

bool wants_checks() {
  const char* variable = std::getenv("TILEWRIGHT_CHECK");
  const std::string_view setting = variable == nullptr ? "" : variable;
  if (setting.empty() || setting == "0") return false;
  if (setting != "1") throw ValueError(text("TILEWRIGHT_CHECK must be 0 or 1, not '", setting, "'"));
  return true;
}

}  // namespace

Program::Program(ir::Function function, std::vector<Parameter> parameters, std::vector<DynamicShape> shapes)
    : function(std::move(function)),
      parameters(std::move(parameters)),
      shapes(std::move(shapes)),
      symbol_count(this->function.integers.empty() ? 0 : ir::symbol_id(this->function.integers.back()) + 1),
      checked(wants_checks()) {}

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
