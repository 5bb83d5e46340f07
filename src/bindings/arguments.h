// From the Python arguments of one call to a key and what the program takes.
#pragma once

#include "bindings/parameters.h"
#include "bindings/torch.h"
#include "bindings/trees.h"

namespace tilewright::bindings {

// As vectorcall passes them.
struct PythonArguments {
  PyObject* const* values;
  size_t positional;
  PyObject* keywords;  // the names of the values after the positional ones, or null

  [[nodiscard]] std::span<PyObject* const> all() const {
    return {values, positional + (keywords ? PyTuple_GET_SIZE(keywords) : 0)};
  }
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
  // With a value for each parameter, which must outlive it.
  Arguments(std::span<const Parameter> parameters, const nb::list& values, Reading reading);

  [[nodiscard]] std::string_view key() const { return key_.bytes(); }
  [[nodiscard]] std::string_view key(int parameter) const {
    return key()
        .substr(0, given_[parameter].key_end)
        .substr(parameter > 0 ? given_[parameter - 1].key_end : 0);
  }
  // The tensors and run-time scalars, in order, from within containers too.
  [[nodiscard]] std::span<const Argument> run_time() const { return run_time_; }
  [[nodiscard]] nb::handle source(size_t run_time_position) const {
    return sources_[run_time_position].value;
  }
  [[nodiscard]] int parameter_of(size_t run_time_position) const {
    return sources_[run_time_position].parameter;
  }
  // Null unless one of the tensors is PyTorch's.
  [[nodiscard]] const Torch* torch() const { return torch_; }

  // The first tensor that is not on the CPU, or null; and its name.
  [[nodiscard]] nb::handle on_device() const { return on_device_; }
  [[nodiscard]] const std::string& on_device_name() const { return on_device_name_; }

  [[nodiscard]] Reading reading() const { return reading_; }
  // By parameter.
  [[nodiscard]] nb::list values() const;
  [[nodiscard]] nb::list sources() const;
  // For the tracer: (dtype, shape, unit axis) for each tensor, and None for each run-time scalar.
  [[nodiscard]] nb::list layouts() const;

 private:
  struct Place;
  struct Given {
    nb::handle value;
    size_t key_end = 0;
  };
  struct Source {
    nb::handle value;
    const Annotation* annotation;
    int parameter;
  };

  void match(std::string_view kernel, const PythonArguments& passed);
  void read_all();
  void read(nb::handle value, const Annotation& annotation, const Place& place);
  void read_items(nb::handle value, Container container, const Annotation& annotation, const Place& place);
  // Reads nothing of a container, and says which kind it is.
  Container read_leaf(nb::handle value, const Annotation& annotation, const Place& place,
                      std::string_view name);
  [[nodiscard]] std::string name_of(const Place& place) const;

  std::span<const Parameter> parameters_;
  Reading reading_;
  alignas(int64_t) std::array<std::byte, 4096> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<Given> given_{&memory_};  // by parameter
  std::pmr::vector<Argument> run_time_{&memory_};
  std::pmr::vector<Source> sources_{&memory_};
  Items items_{&memory_};  // held, since another thread may empty their containers while the kernel runs
  Key key_{&memory_};
  size_t mutable_containers_ = 0;
  const Torch* loaded_ = Torch::loaded();
  const Torch* torch_ = nullptr;
  nb::handle on_device_;
  std::string on_device_name_;
};

}  // namespace tilewright::bindings
