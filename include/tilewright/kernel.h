// A finished kernel.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tilewright/array.h"

namespace tilewright {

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

  struct Access;  // for the library's own use

 private:
  struct State;
  explicit Kernel(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace tilewright
