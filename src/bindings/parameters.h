// What the call path needs of a kernel's signature.
#pragma once

#include <deque>
#include <unordered_map>

#include "bindings/key.h"

namespace tilewright::bindings {

struct Annotation;

// A tilewright.language.signature.Contents.
struct Contents {
  // `key` is null in a sequence.
  [[nodiscard]] const Annotation& of(size_t position, nb::handle key) const;

  nb::handle type;
  std::vector<const Annotation*> fields;
  nb::dict positions;  // of the fields, by key
  const Annotation* others = nullptr;
};

// Of a parameter, or of something within one.
struct Annotation {
  enum class Scalar : uint8_t { No, Integer, Float };

  // Null if it says nothing about such a container.
  [[nodiscard]] const Contents* contents_of(nb::handle container) const;

  Scalar scalar = Scalar::No;
  bool optional = false;
  DynamicAxes dynamic;
  std::vector<Contents> containers;
  const Annotation* plain = nullptr;  // the kernel's, for what has no annotation
};

struct Parameter {
  std::string name;
  nb::handle keyword;   // null if it is positional-only
  nb::handle fallback;  // null if it has no default
  bool positional = false;
  const Annotation* annotation = nullptr;
};

class Parameters {
 public:
  // `tracer` is a tilewright.language.tracer.Tracer, which must outlive it.
  explicit Parameters(nb::handle tracer);
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;

  [[nodiscard]] std::span<const Parameter> all() const { return parameters_; }

 private:
  using Known = std::unordered_map<PyObject*, const Annotation*>;  // a class may hold its own kind

  const Annotation* read(nb::handle description, Known& known);

  std::deque<Annotation> annotations_;  // first the plain one, and then the same with no dynamic axes
  std::vector<Parameter> parameters_;
};

}  // namespace tilewright::bindings
