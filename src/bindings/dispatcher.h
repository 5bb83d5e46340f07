// Finds the specialisation for a call's arguments, and runs it. Python runs only when there is none yet.
#pragma once

#include "bindings/arguments.h"
#include "bindings/specialisations.h"

namespace tilewright::bindings {

enum class Action : uint8_t { Run, Interpret, Source, Bind, Trace, TraceDense, Specialise };

// The GIL guards all of it.
class Dispatcher {
 public:
  // `tracer` is a tilewright.language.tracer.Tracer.
  explicit Dispatcher(nb::object tracer);

  nb::object operator()(Action action, const PythonArguments& passed);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] nb::object tracer() const { return tracer_; }
  // For the garbage collector.
  int traverse(visitproc visit, void* arg) const;

 private:
  Specialisations::Entry specialise(const Arguments& arguments);

  nb::object tracer_;
  std::string name_;
  std::vector<Parameter> parameters_;
  Specialisations specialisations_;
};

}  // namespace tilewright::bindings
