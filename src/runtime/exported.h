// What the C functions of an exported kernel call. Nothing here throws: each gives a status.
#pragma once

#include <initializer_list>

#include "runtime/binding.h"
#include "runtime/call.h"
#include "runtime/tilewright_export.h"

namespace tilewright::runtime {

using CArgument = std::variant<const DLTensor*, int64_t, double>;

// The kernel as compiled for one target, and perhaps tuned for some sizes.
struct Variant {
  std::string_view target;
  std::vector<SizeRange> sizes;
  tl::Entry entry;
};

struct Result {
  std::string name;
  DType dtype;
};

struct Exported {
  Signature signature;
  std::vector<Result> results;
  std::vector<Variant> variants;  // the first that suits a call runs
  // Checks what the kernel requires of its sizes, and gives the results' shapes.
  std::vector<Extents> (*shapes_of)(std::span<const int64_t> slots);
  // Throws what the failure stands for.
  void (*raise)(const Failure& failure);

  [[nodiscard]] int call(std::initializer_list<CArgument> arguments,
                         std::initializer_list<const DLTensor*> outputs) const;
  // Reads no tensor's data.
  [[nodiscard]] int find_shapes(std::initializer_list<CArgument> arguments,
                                std::initializer_list<int64_t*> shapes) const;
};

int set_threads(int count);
// The message of this thread's last failure.
const char* last_error();

// For `shapes_of`: throws unless a tensor may have this shape.
void check_elements(std::initializer_list<int64_t> shape, std::string_view where);

}  // namespace tilewright::runtime
