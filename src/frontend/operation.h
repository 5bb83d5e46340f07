// One operation of the language as the user wrote it: whose kernel it is in, and how it refuses.
#pragma once

#include "frontend/graph.h"
#include "support/float_mode.h"
#include "tilewright/ops.h"

namespace tilewright::frontend {

void append(Message& message, const Index& index);
void append(Message& message, const Message& more);
void append(Message& message, const Shape& shape);
void append(Message& message, const Tensor& tensor);  // "q of shape (t, 64)"
template <class Part>
void append(Message& message, const Part& part) {
  message.emplace_back(text(part));
}

template <class... Parts>
Message say(const Parts&... parts) {
  Message message;
  (append(message, parts), ...);
  return message;
}

class Operation {
 public:
  // The operands must be of one open builder: `graph`, if given.
  Operation(std::string_view name, const std::vector<Tensor>& operands,
            std::shared_ptr<Graph> graph = nullptr);
  Operation(std::string_view name, const Tensor& x, const std::optional<Tensor>& optional);

  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] const std::shared_ptr<Graph>& graph() const { return graph_; }
  [[nodiscard]] ir::Function& function() const { return graph_->function; }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    refuse(say(parts...));
  }
  // Fails if Aliases has named a variable.
  void refuse_alias(const std::optional<std::string>& variable) const;
  // Refuses now if `at_most_zero` is always positive; otherwise, unless it never is, each call checks it.
  void require(const Index& at_most_zero, const Message& otherwise) const;
  // Requires two sizes to be equal, and gives the one about which more is known.
  Dimension match(const Dimension& a, const Dimension& b,
                  const Message& otherwise) const;  // NOLINT(*-nodiscard)

  // Checks what the user supplied.
  void check(const Index& index) const;
  void require_indices(const Tensor& indices) const;
  void check_rank(const Dims& dims) const;
  [[nodiscard]] Index size(const Index& size) const;
  [[nodiscard]] Dims dims(const Shape& shape) const;
  [[nodiscard]] int axis(int axis, int rank) const;
  [[nodiscard]] std::vector<int> axes(const Axes& axes, int rank) const;  // distinct, in the given order

  [[nodiscard]] Dims broadcast(const std::vector<Tensor>& operands) const;
  void require_broadcast(const Tensor& x, const Dims& target) const;
  void require_mask(const std::optional<Tensor>& where, const Tensor& x) const;
  // Limits the product of these sizes.
  void limit(const Shape& shape) const;

  // A symbol for `value`, the same each time; see Graph::recall.
  [[nodiscard]] Index let(std::string hint, const Index& value, ir::Interval bounds,
                          bool may_change = false) const;
  // `value`, or a symbol for it if it is long.
  [[nodiscard]] Index shortened(const Index& value) const;
  // max(size, 0), with a symbol of its own if it depends on data and is not simple. It is at most `ceiling`.
  [[nodiscard]] Index extent(const Index& size, const std::optional<Index>& ceiling = std::nullopt) const;

  void emit(ir::Op op) const;
  // A writable tensor of these dimensions, for the caller to give its storage and its `at`.
  [[nodiscard]] Handle new_handle(DType dtype, const Dims& dims) const;
  // The whole of `value`.
  [[nodiscard]] Tensor wrap(const ir::Value& value, const Dims& dims) const;

 private:
  DefaultFloatMode folding_;  // of its constants
  [[noreturn]] void refuse(const Message& message) const;
  void admit(const Tensor& operand) const;
  void define(const Index& symbol, const Index& value, const std::optional<Index>& ceiling) const;

  std::string_view name_;
  std::shared_ptr<Graph> graph_;
};

}  // namespace tilewright::frontend
