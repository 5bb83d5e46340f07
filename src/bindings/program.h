// Python's Program: a traced kernel, with the tunings that were recorded for it.
#pragma once

#include "bindings/errors.h"
#include "jit/call.h"
#include "jit/tunings.h"

namespace tilewright::bindings {

// The GIL guards it.
struct Program {
  explicit Program(const Kernel& kernel)
      : inner(jit::KernelAccess::share(kernel)), untuned(inner, &inner->code) {}

  // New code, which keeps the program alive.
  [[nodiscard]] std::shared_ptr<const jit::Code> code_with(passes::Settings settings) const;

  [[nodiscard]] std::vector<std::string> written() const;

  [[nodiscard]] const std::shared_ptr<const jit::Code>& code_for(const jit::Call& call) const {
    for (const jit::Tuning& tuning : tunings) {
      if (call.is_within(tuning.sizes)) return tuning.code;
    }
    return untuned;
  }

  std::shared_ptr<const jit::Program> inner;
  std::shared_ptr<const jit::Code> untuned;
  std::vector<jit::Tuning> tunings;
};

// Python's Code.
struct Compiled {
  std::shared_ptr<const jit::Code> code;
};

void bind_program(nb::module_& m);

}  // namespace tilewright::bindings
