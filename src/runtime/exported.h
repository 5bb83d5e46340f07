// What the C functions of an exported kernel call. Nothing here throws: each gives a status.
#pragma once

#include <functional>
#include <initializer_list>

#include "runtime/binding.h"
#include "runtime/call.h"
#include "runtime/tilewright_export.h"

namespace tilewright::runtime {

using CArgument = std::variant<const DLTensor*, int64_t, double>;

struct Result {
  std::string name;
  DType dtype;
};

struct Exported {
  // Runs the kernel on checked arguments. `device` is the number of the one that their tensors are on.
  using Run = std::function<std::optional<Failure>(const Binding& binding, std::optional<int> device)>;

  Signature signature;
  std::vector<Result> results;
  int device_type;  // as DLPack numbers them
  // Checks what the kernel requires of its sizes, and gives the results' shapes.
  std::vector<Extents> (*shapes_of)(std::span<const int64_t> slots);
  // Throws what the failure stands for.
  void (*raise)(const Failure& failure);

  [[nodiscard]] int call(std::initializer_list<CArgument> arguments,
                         std::initializer_list<const DLTensor*> outputs, const Run& run) const;
  // Reads no tensor's data.
  [[nodiscard]] int find_shapes(std::initializer_list<CArgument> arguments,
                                std::initializer_list<int64_t*> shapes) const;
};

// TW_OK, or the status for what `body` throws.
int status_of(const std::function<void()>& body);
// The message of this thread's last failure.
const char* last_error();

// For `shapes_of`: throws unless a tensor may have this shape.
void check_elements(std::initializer_list<int64_t> shape, std::string_view where);

}  // namespace tilewright::runtime
