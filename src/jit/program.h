// What a Kernel is inside: a function, how to call it, and its code once compiled.
#pragma once

#include "ir/function.h"
#include "jit/code.h"
#include "runtime/binding.h"
#include "tilewright/kernel.h"

namespace tilewright::jit {

struct Parameter {
  using Kind = runtime::Parameter::Kind;
  Kind kind = Kind::Tensor;
  std::string name;
  ir::Value array;                // null for an Integer
  Index symbol;                   // of an Integer
  std::vector<std::string> dims;  // the names of a Tensor's axes, or empty strings
  bool written = false;
};

// The dynamic shape of some tensor in the body, which each call checks against kMaxElements.
struct DynamicShape {
  ir::Shape shape;
  ir::Location location;
};

class Program {
 public:
  Program(ir::Function function, const std::vector<Parameter>& parameters, std::vector<DynamicShape> shapes);

  const ir::Function function;         // Tensor IR
  const runtime::Signature signature;  // its slots are the ids of symbols
  const std::vector<DynamicShape> shapes;
  // TILEWRIGHT_CHECK was 1 when this was made: its calls run in the interpreter, with checks.
  const bool checked;
  const Code code{function, signature};  // with the compiler's own choices
};

// The slot of each run-time size, by its name, or else by its parameter and axis.
std::map<std::string, int> dynamic_dimensions(const Program& program);

// The same for its integer arguments, as "argument n".
std::map<std::string, int> integer_arguments(const Program& program);

using KernelAccess = Kernel::Access;

}  // namespace tilewright::jit

struct tilewright::Kernel::State {
  std::shared_ptr<const jit::Program> program;
};

struct tilewright::Kernel::Access {
  static Kernel wrap(std::shared_ptr<const jit::Program> program) {
    return Kernel(std::make_shared<const State>(State{std::move(program)}));
  }
  static const std::shared_ptr<const jit::Program>& share(const Kernel& kernel) {
    return kernel.state_->program;
  }
  static const jit::Program& program(const Kernel& kernel) { return *share(kernel); }
};
