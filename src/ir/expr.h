// Scalar expressions: what an operation computes at one point of its iteration space.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <variant>

#include "ir/elementwise.h"
#include "ir/value.h"

namespace tilewright::ir {

// An index as a number: int64, or int32 where it is known to fit.
struct Iota {
  Index index;
};

struct Apply {
  Fn fn;
  std::array<int, 3> operands{-1, -1, -1};  // earlier nodes

  [[nodiscard]] std::span<const int> used() const { return std::span(operands).first(info(fn).arity); }
};

struct Node {
  DType dtype;
  std::variant<Scalar, Iota, Element, Apply> what;
};

// Nodes in order of dependence, none dead and none twice. The last is the result.
struct Expr {
  std::vector<Node> nodes;

  [[nodiscard]] DType dtype() const { return nodes.back().dtype; }
  // The element, if the expression only reads one.
  [[nodiscard]] const Element* as_element() const { return std::get_if<Element>(&nodes.back().what); }
  [[nodiscard]] std::vector<const Element*> elements() const;
  [[nodiscard]] std::vector<int> use_counts() const;  // for each node
  [[nodiscard]] bool depends_on(const Index& symbol) const;
  void for_each_index(const std::function<void(const Index&)>& visit) const;
};

// Builds an Expr, sharing equal nodes and folding constants. Nodes are known by their numbers.
class ExprBuilder {
 public:
  int constant(Scalar value);
  int iota(const Index& index, DType dtype = DType::Int64);
  int element(const Element& element);
  int apply(Fn fn, std::initializer_list<int> operands);  // any but Convert and Bitcast
  int convert(int node, DType dtype);                     // between any two types
  int bitcast(int node, DType dtype);

  // Copies `expr` with its indices substituted. `read`, if given, supplies the node for each element.
  int splice(const Expr& expr, const Substitution& substitution = {},
             const std::function<int(const Element&)>& read = nullptr);

  [[nodiscard]] const Node& operator[](int node) const { return nodes_[node]; }  // until the next is added
  [[nodiscard]] DType dtype(int node) const { return nodes_[node].dtype; }
  [[nodiscard]] Expr finish(int result) const;

 private:
  struct NodeLess {
    bool operator()(const Node& a, const Node& b) const;
  };
  int add(Node node);
  int add(const Apply& apply, DType dtype);
  [[nodiscard]] std::optional<int> simplify(const Apply& apply, DType dtype);
  [[nodiscard]] std::optional<int> without_abs(const Apply& comparison);

  std::vector<Node> nodes_;
  std::map<Node, int, NodeLess> known_;
};

Expr read(const Element& element);
Expr fill(Scalar value);

}  // namespace tilewright::ir
