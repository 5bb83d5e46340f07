// A finished kernel.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tilewright/array.h"

namespace tilewright {

namespace jit {
class Program;
struct KernelAccess;
}  // namespace jit

// Made by Builder::finish. Copies share one compilation, and any number of threads may call at once.
class Kernel {
 public:
  // Compiles, unless that is done or cached, and runs. Bad arguments throw TypeError or ValueError.
  std::vector<Array> operator()(const std::vector<Argument>& arguments) const;
  // The same through the reference interpreter, which is slow and needs no compiler.
  std::vector<Array> interpret(const std::vector<Argument>& arguments) const;  // NOLINT(*-nodiscard)

  // Compiles now, so that the first call need not.
  void compile() const;
  // The generated C++.
  [[nodiscard]] std::string source() const;

 private:
  friend struct jit::KernelAccess;
  explicit Kernel(std::shared_ptr<const jit::Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const jit::Program> program_;
};

}  // namespace tilewright
