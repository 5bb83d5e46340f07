#include "jit/call.h"

#include "interpreter/failure.h"
#include "interpreter/interpreter.h"
#include "support/support.h"

namespace tilewright::jit {

Call::Call(const Program& program, std::span<const Argument> arguments)
    : Binding(program.signature, arguments), program_(program) {
  check_requirements();
}

Call::Call(const Program& program, const runtime::PartialBinding& bound, std::span<const Argument> rest)
    : Binding(bound, rest), program_(program) {
  check_requirements();
}

void Call::check_requirements() const {
  for (const ir::Requirement& requirement : program_.function.requirements) {
    if (evaluate(requirement.at_most_zero) <= 0) continue;
    const auto show = Match{[](const std::string& words) { return words; },
                            [&](const Index& index) { return text(evaluate(index)); }};
    throw ValueError(join(requirement.message, "", [&](const auto& part) { return std::visit(show, part); }) +
                     suffix(requirement.location));
  }
  for (const auto& [shape, location] : program_.shapes) {
    runtime::ElementCount count;
    if (std::ranges::all_of(shape, [&](const Index& size) { return count.multiply(evaluate(size)); }))
      continue;
    std::vector<int64_t> sizes;
    for (const Index& size : shape) sizes.push_back(evaluate(size));
    runtime::refuse_elements(sizes, suffix(location));
  }
}

int64_t Call::evaluate(const Index& index) const {
  const auto constant = index.constant();
  return constant ? *constant : ir::evaluate(index, slots());
}

Extents Call::result_shape(int result) const {
  Extents shape;
  for (const Index& size : program_.function.results[result]->shape) shape.push_back(evaluate(size));
  return shape;
}

size_t Call::result_bytes(int result) const {
  size_t bytes = item_size(result_dtype(result));
  for (const Index& size : program_.function.results[result]->shape) bytes *= evaluate(size);
  return bytes;
}

void Call::run(const Code& code, runtime::Instruments instruments) const {
  if (program_.checked) return interpret();
  if (const auto failure = runtime::call(code.entry(), data().data(), integers().data(), instruments)) {
    throw_failure(program_.function.failures.at(failure->number), failure->values);
  }
}

void Call::interpret() const {
  tilewright::interpret(program_.function, data(), integers(), program_.checked ? Checks::On : Checks::Off);
}

}  // namespace tilewright::jit
