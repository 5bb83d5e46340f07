// From the Python arguments of one call to a key and what the program takes.
#pragma once

#include "bindings/key.h"
#include "bindings/torch.h"

namespace tilewright::bindings {

// As vectorcall passes them.
struct PythonArguments {
  PyObject* const* values;
  size_t positional;
  PyObject* keywords;  // the names of the values after the positional ones, or null
};

// What the call path needs of a tilewright.language.signature.Parameter, which must outlive it.
struct Parameter {
  enum class Scalar : uint8_t { No, Integer, Float };

  explicit Parameter(nb::handle description);

  std::string name;
  nb::handle keyword;   // null if it is positional-only
  nb::handle fallback;  // null if it has no default
  bool positional;
  bool optional;
  Scalar scalar = Scalar::No;
  DynamicAxes dynamic;
};

// What is taken from tensors.
enum class Reading : uint8_t {
  Memory,     // they must be on the CPU
  AnyDevice,  // of those that are not, only the layouts
  Layouts,    // types and shapes, as if they were row-major, which an accelerator's launcher makes them
};

// Allocates nothing unless there are more than a dozen or so.
class Arguments {
 public:
  Arguments(std::string_view kernel, std::span<const Parameter> parameters, const PythonArguments& passed,
            Reading reading);

  [[nodiscard]] std::string_view key() const { return key_.bytes(); }
  // The tensors and run-time scalars, in order.
  [[nodiscard]] std::span<const Argument> run_time() const { return run_time_; }
  [[nodiscard]] nb::handle source(size_t run_time_position) const {
    return values_[positions_[run_time_position]];
  }
  // Null unless one of the tensors is PyTorch's.
  [[nodiscard]] const Torch* torch() const { return torch_; }

  // The first tensor that is not on the CPU, or null; and the name of its parameter.
  [[nodiscard]] nb::handle on_device() const { return on_device_ < 0 ? nb::handle() : values_[on_device_]; }
  [[nodiscard]] const std::string& on_device_name() const { return parameters_[on_device_].name; }

  // For the tracer: the constants by name, and (dtype, shape, unit axis) of the tensors by name.
  [[nodiscard]] std::pair<nb::dict, nb::dict> describe() const;

 private:
  void match(std::string_view kernel, const PythonArguments& passed);
  void read(int position, const Torch* torch, Reading reading);

  std::span<const Parameter> parameters_;
  alignas(int64_t) std::array<std::byte, 4096> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<nb::handle> values_{&memory_};  // by parameter
  std::pmr::vector<Argument> run_time_{&memory_};
  std::pmr::vector<int> positions_{&memory_};  // of each of those among the parameters
  Key key_{&memory_};
  const Torch* torch_ = nullptr;
  int on_device_ = -1;
};

}  // namespace tilewright::bindings
