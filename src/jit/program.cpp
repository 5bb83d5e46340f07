#include "jit/program.h"

#include <cstdlib>

#include "support/support.h"

namespace tilewright::jit {
namespace {

bool wants_checks() {
  const char* variable = std::getenv("TILEWRIGHT_CHECK");
  const std::string_view setting = variable == nullptr ? "" : variable;
  if (setting.empty() || setting == "0") return false;
  if (setting != "1") throw ValueError(text("TILEWRIGHT_CHECK must be 0 or 1, not '", setting, "'"));
  return true;
}

int slot(const Index& index) { return index.constant() ? -1 : ir::symbol_id(index); }

runtime::Signature signature_of(const ir::Function& function, const std::vector<Parameter>& parameters) {
  runtime::Signature signature{.name = function.name, .results = length(function.results)};
  for (const Index& symbol : function.integers) signature.integers.push_back(slot(symbol));
  for (const auto& [kind, name, array, symbol, dims, written] : parameters) {
    runtime::Parameter& plain = signature.parameters.emplace_back(
        runtime::Parameter{.kind = kind, .name = name, .written = written, .slot = slot(symbol)});
    if (array) plain.dtype = array->dtype;
    for (int axis = 0; axis < length(dims); ++axis) {
      const Index& size = array->shape[axis];
      plain.dims.push_back({dims[axis], size.constant().value_or(0), slot(size), slot(array->strides[axis])});
    }
  }
  return signature;
}

}  // namespace

Program::Program(ir::Function function, const std::vector<Parameter>& parameters,
                 std::vector<DynamicShape> shapes)
    : function(std::move(function)),
      signature(signature_of(this->function, parameters)),
      shapes(std::move(shapes)),
      checked(wants_checks()) {}

std::map<std::string, int> integer_arguments(const Program& program) {
  std::map<std::string, int> slots;
  for (const runtime::Parameter& parameter : program.signature.parameters) {
    if (parameter.slot >= 0) slots["argument " + parameter.name] = parameter.slot;
  }
  return slots;
}

std::map<std::string, int> dynamic_dimensions(const Program& program) {
  std::map<std::string, int> slots;
  for (const runtime::Parameter& parameter : program.signature.parameters) {
    for (int axis = 0; axis < length(parameter.dims); ++axis) {
      const runtime::Dimension& dim = parameter.dims[axis];
      if (dim.size_slot >= 0)
        slots[dim.name.empty() ? text(parameter.name, ".shape[", axis, "]") : dim.name] = dim.size_slot;
    }
  }
  return slots;
}

}  // namespace tilewright::jit
