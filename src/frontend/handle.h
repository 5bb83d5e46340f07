// What a Tensor is inside: a number, or a view of storage.
#pragma once

#include "ir/function.h"
#include "support/support.h"
#include "tilewright/tensor.h"

namespace tilewright::frontend {

class Graph;
struct Scope;

struct Dimension {
  Index size;
  std::string name;  // maybe empty

  [[nodiscard]] bool is_one() const { return size.constant() == 1; }
};
using Dims = std::vector<Dimension>;

Shape sizes(const Dims& dims);

// What views share. A write replaces `value`, or stores into it, and so every view sees the write.
struct Storage {
  ir::Value value;
  std::shared_ptr<Scope> scope;  // where it was made, and where `value` is defined
  int parameter = -1;            // its position, if it is an argument
  bool is_passed = false;  // it is an argument of the kernel or of a subroutine, whose caller sees writes
  int last_read = 0;       // by the clock of Aliases
  int last_written = 0;
};

enum class Access : uint8_t {
  Writable,
  ReadOnly,  // a view whose points may share an element, or lie in no regular pattern
  Scalar,    // a value of rank 0 that never changes, like NumPy's scalars
};

struct Handle {
  std::shared_ptr<Graph> graph;  // null for a number that has met no builder
  std::shared_ptr<Scope> scope;  // outside which it means nothing; null unless it has storage
  DType dtype = DType::Float32;  // of a weak scalar: bool, int64 or float64
  bool weak = false;
  Access access = Access::Scalar;
  Dims dims;
  std::string name;

  // Exactly one of `constant`, `symbolic` and `storage` is set.
  std::optional<ir::Scalar> constant;
  std::optional<Index> symbolic;
  std::shared_ptr<Storage> storage;
  // The point `vars` of this tensor is the point `at` of its storage.
  std::vector<Index> vars;
  std::vector<Index> at;

  [[nodiscard]] ir::Element element(const std::vector<Index>& point) const;
  [[nodiscard]] bool same_elements(const Handle& other) const;
  // The value of an integer or bool scalar, if it takes no operation to find.
  [[nodiscard]] std::optional<Index> as_index() const;
  // If this views each element of its storage once: for each of its axes, the storage's, or -1 for a new one.
  [[nodiscard]] std::optional<std::vector<int>> whole() const;
};

}  // namespace tilewright::frontend

struct tilewright::Tensor::State : frontend::Handle {};

struct tilewright::Tensor::Access {
  static frontend::Handle& get(const Tensor& tensor) { return *tensor.handle_; }
  static Tensor wrap(frontend::Handle handle) {
    return Tensor(std::make_shared<State>(State{std::move(handle)}));
  }
};

namespace tilewright::frontend {

using TensorAccess = Tensor::Access;

inline Handle& handle(const Tensor& tensor) { return TensorAccess::get(tensor); }
inline const Dims& dims(const Tensor& tensor) { return handle(tensor).dims; }

}  // namespace tilewright::frontend
