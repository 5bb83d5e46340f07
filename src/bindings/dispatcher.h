// Finds the specialisation for a call's arguments, and runs it. Python runs only when there is none yet.
#pragma once

#include <unordered_map>

#include "bindings/arguments.h"

namespace tilewright::bindings {

enum class Action : uint8_t { Run, Interpret, Source, Bind, Trace, TraceDense };

struct Specialisation;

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
  struct Hash {
    using is_transparent = void;
    size_t operator()(std::string_view key) const { return std::hash<std::string_view>()(key); }
  };

  [[nodiscard]] std::shared_ptr<const Specialisation> find(std::string_view key) const;
  std::shared_ptr<const Specialisation> specialise(const Arguments& arguments);

  nb::object tracer_;
  std::string name_;
  std::vector<Parameter> parameters_;
  std::unordered_map<std::string, std::shared_ptr<const Specialisation>, Hash, std::equal_to<>> table_;
};

}  // namespace tilewright::bindings
