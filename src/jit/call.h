// One call of a program. It allocates nothing unless there are dozens of arguments.
#pragma once

#include <memory_resource>

#include "jit/program.h"

namespace tilewright::jit {

class Call {
 public:
  // Checks the arguments, one for each parameter, and the program's requirements; throws TypeError or
  // ValueError. The program and the arguments' data must outlive the call; `arguments` need not.
  Call(const Program& program, std::span<const Argument> arguments);

  [[nodiscard]] int result_count() const { return static_cast<int>(program_.function.results.size()); }
  [[nodiscard]] DType result_dtype(int result) const { return program_.function.results[result]->dtype; }
  [[nodiscard]] Extents result_shape(int result) const;  // within kMaxElements
  [[nodiscard]] size_t result_bytes(int result) const;

  // Before running, each result needs memory for its row-major elements, as from runtime::allocate.
  void set_result(int result, void* data) { data_[program_.function.arguments.size() + result] = data; }

  void run() const;  // compiles first, if need be
  void interpret() const;

 private:
  void bind(const Parameter& parameter, const Argument& argument);
  void bind(const Parameter& parameter, const ArrayRef& array);
  void check_overlaps(std::span<const Argument> arguments) const;
  void check_requirements() const;
  [[nodiscard]] int64_t evaluate(const Index& index) const;

  const Program& program_;
  alignas(int64_t) std::array<std::byte, 2048> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<int64_t> symbols_{&memory_};  // by id
  std::pmr::vector<int64_t> integers_{&memory_};
  std::pmr::vector<double> floats_{&memory_};
  std::pmr::vector<void*> data_ = std::pmr::vector<void*>(&memory_);  // braces would make it an item
};

}  // namespace tilewright::jit
