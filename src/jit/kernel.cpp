#include "tilewright/kernel.h"

#include "jit/call.h"

namespace tilewright {
namespace {

std::vector<Array> allocate_results(jit::Call& call) {
  std::vector<Array> results;
  results.reserve(call.result_count());
  for (int i = 0; i < call.result_count(); ++i) {
    call.set_result(i, results.emplace_back(call.result_dtype(i), call.result_shape(i)).data());
  }
  return results;
}

}  // namespace

std::vector<Array> Kernel::operator()(const std::vector<Argument>& arguments) const {
  jit::Call call(*state_->program, arguments);
  std::vector<Array> results = allocate_results(call);
  call.run();
  return results;
}

std::vector<Array> Kernel::interpret(const std::vector<Argument>& arguments) const {
  jit::Call call(*state_->program, arguments);
  std::vector<Array> results = allocate_results(call);
  call.interpret();
  return results;
}

void Kernel::compile() const { static_cast<void>(state_->program->code.entry()); }

std::string Kernel::source() const { return state_->program->code.source(); }

}  // namespace tilewright
