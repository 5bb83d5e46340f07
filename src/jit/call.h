// One call of a program.
#pragma once

#include "jit/program.h"
#include "runtime/call.h"

namespace tilewright::jit {

class Call : public runtime::Binding {
 public:
  // Checks the arguments, one for each parameter, and the program's requirements; throws TypeError or
  // ValueError. The program must outlive the call.
  Call(const Program& program, std::span<const Argument> arguments);
  Call(const Program& program, const runtime::PartialBinding& bound, std::span<const Argument> rest);

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] int result_count() const { return program_.signature.results; }
  [[nodiscard]] DType result_dtype(int result) const { return program_.function.results[result]->dtype; }
  [[nodiscard]] Extents result_shape(int result) const;  // within kMaxElements
  [[nodiscard]] size_t result_bytes(int result) const;

  // `code` is of this program. It is compiled first, if need be.
  void run(const Code& code, runtime::Instruments instruments = {}) const;
  void run() const { run(program_.code); }
  void interpret() const;

 private:
  void check_requirements() const;
  [[nodiscard]] int64_t evaluate(const Index& index) const;

  const Program& program_;
};

}  // namespace tilewright::jit
