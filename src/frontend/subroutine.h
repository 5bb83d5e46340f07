// A function within a kernel that is traced once and called many times: an ir::Define and its Calls.
#pragma once

#include "frontend/region.h"

namespace tilewright::frontend {

// What a subroutine may rely on in an argument. Those of a call must give the same as the `like` of its
// parameters. A number is no parameter: the subroutine uses the very one that it was traced with.
std::string argument_kind(const Tensor& argument);
bool can_be_parameter(const Tensor& argument);

class Subroutine {
 public:
  // The operations from here to `finish` are its body.
  Subroutine(Builder& builder, const std::string& name);

  Tensor parameter(const Tensor& like, const std::string& name);
  Index integer_parameter(const std::string& name);
  // False if it depends on more than its parameters, or if a result's shape is known only within it.
  bool finish(const std::vector<Tensor>& results);
  // Takes an unfinished body out of the kernel.
  void close() { body_.reset(); }

  [[nodiscard]] bool is_in_scope() const { return outer_->open; }
  // Whether it would mean what its body does on these arguments.
  [[nodiscard]] bool can_call(const std::vector<Tensor>& arguments) const;
  [[nodiscard]] std::vector<Tensor> call(const std::vector<Tensor>& arguments,
                                         const std::vector<Index>& integers) const;

 private:
  std::shared_ptr<Graph> graph_;
  std::shared_ptr<Scope> outer_;
  std::optional<Region> body_;
  ir::Define define_;
  std::vector<std::shared_ptr<Storage>> parameters_;
  std::vector<Tensor> results_;
  int size_ = 0;  // in operations, with a copy of all that it calls
};

}  // namespace tilewright::frontend
