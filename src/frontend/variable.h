// A variable that a loop carries or a branch defines. It lives in a buffer.
#pragma once

#include "frontend/operation.h"

namespace tilewright::frontend {

class Variable {
 public:
  // With the type and shape of `value`.
  Variable(std::string name, const Tensor& value);

  // Checks that it can hold `value`. True if it has taken another type for that, as a number may.
  bool admit(const Operation& op, const Tensor& value);

  // Gives it a new buffer, which belongs to the present scope. `allocate` must come before any use of that.
  void create(const Operation& op);
  void allocate(const Operation& op) const;
  void store(const Operation& op, const Tensor& value) const;
  // A scalar is read where it lies, so it must not be used after the next `store` has run.
  [[nodiscard]] Tensor load(const Operation& op) const;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is_scalar() const { return is_scalar_; }
  [[nodiscard]] const std::shared_ptr<Storage>& storage() const { return storage_; }

 private:
  std::string name_;
  DType dtype_;
  Dims dims_;
  bool is_scalar_;
  bool is_weak_;
  bool was_weak_;
  std::shared_ptr<Storage> storage_;
};

// Variables that are bound at once, and their new values.
using Bindings = std::vector<std::pair<const Variable*, Tensor>>;

// What a variable may be a copy of once it is bound.
struct Origins {
  const Variable* variable;
  Aliases::Storages tensors;    // its value's origins
  Aliases::Storages variables;  // those that are bound to one of the same
};
std::vector<Origins> origins(const Graph& graph, const Bindings& bindings);
void link(Graph& graph, const std::vector<Origins>& all);

// Whether a variable may hold either with no difference.
bool same_value(const Tensor& a, const Tensor& b);

}  // namespace tilewright::frontend
