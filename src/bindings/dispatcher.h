// Finds the specialisation for a call's arguments, and runs it. Python runs only when there is none yet.
#pragma once

#include "bindings/arguments.h"
#include "bindings/specialisations.h"

namespace tilewright::bindings {

enum class Action : uint8_t { Run, Interpret, Source, Prepare, Trace, TraceDense, Specialise };

// While this thread traces a kernel, the kernels that it calls are inlined.
bool is_tracing();

// Allocates the results, as PyTorch's tensors unless `torch` is null, and runs or interprets the call.
nb::object run(const Specialisation& specialisation, jit::Call& call, const Torch* torch, Action action);

// The GIL guards all of it.
class Dispatcher {
 public:
  // `tracer` is a tilewright.language.tracer.Tracer.
  explicit Dispatcher(nb::object tracer);

  nb::object operator()(Action action, const PythonArguments& passed);

  // Traces the kernel for some arguments, and passes the specialisation and the arguments to `use`. Those are
  // read again from copies of their containers, which no other thread can change during the trace.
  using Use = std::function<nb::object(const Specialisations::Entry&, const Arguments&)>;
  nb::object specialise(const Arguments& given, const Use& use);

  [[nodiscard]] Specialisations& specialisations() { return specialisations_; }
  [[nodiscard]] std::span<const Parameter> parameters() const { return parameters_.all(); }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] nb::object tracer() const { return tracer_; }
  // For the garbage collector.
  int traverse(visitproc visit, void* arg) const;

 private:
  nb::object tracer_;
  std::string name_;
  Parameters parameters_;
  Specialisations specialisations_;
};

}  // namespace tilewright::bindings
