// What the writers of all chains share: the loops around a tilelib call, its arguments, and the statements at
// one vector.
#pragma once

#include "backends/cpu/instructions.h"
#include "backends/cpu/vector_body.h"

namespace tilewright::cpu {

class Nest {
 public:
  Nest(Source& out, std::span<const ir::Op> chain, const Task& task, const Target& target);

 protected:
  using Body = std::function<void(VectorBody&)>;

  static bool has_points(const ir::Op& op, int axis);
  static int depth_of(const ir::Op& op);  // the reduced axis of a tile's product, or -1 if it has one term
  static Index size(const ir::Op& op, int axis);
  static Index size(const ir::Op& op, const std::vector<int>& axes);
  static Index stride(const ir::Element& element, const ir::Op& op, int axis);
  static const char* combiner(const ir::Op& op);  // of a Reduce or a Scan

  // Plain loops over the axes of `op` that are not left to tilelib.
  void loops(const ir::Op& op, const std::vector<int>& inner, const std::function<void()>& body,
             int first = 0);
  std::string parameter(const ir::Op& op, int axis);
  // `element` at the start of these axes.
  std::string start(const ir::Element& element, const ir::Op& op, const std::vector<int>& axes);
  // Where each row of a matrix starts, as a lambda.
  std::string rows(const ir::Element& element, const ir::Op& op, int across, int along);
  std::string rows(const ir::Element& element, const ir::Op& op, const std::vector<int>& across, int along);
  // Begins a lambda that is called with one number for these axes, and takes one for each. What follows its
  // body has to close a bracket for each axis but the first.
  std::string stacked_lambda(const ir::Op& op, const std::vector<int>& axes);
  // A lambda for one vector along the lane axis.
  void vector_block(const std::string& head, const ir::Op& op, const Body& body, std::string_view tail);
  // Ends a tilelib call with such a lambda.
  void vector_lambda(const std::string& call, const ir::Op& op, const std::string& before, const Body& body);
  // Declares what a product fetches for later operations as it goes. `emit` takes the arguments that pass
  // those on.
  void with_fetchers(const std::function<void(const std::string&)>& emit);

  // Whether this is a matmul whose epilogue combines each row into one row of results.
  [[nodiscard]] bool reduces_rows() const;
  // The whole chain at one vector. Any other Reduce hands its terms back to tilelib.
  void statements(VectorBody& body, const std::string& sums = "");

  Source& out_;
  std::span<const ir::Op> chain_;
  const Task& task_;
  int lanes_;
  std::vector<ir::Op> ops_;  // the chain, in the variables of its head
  double cost_ = 0;          // of their arithmetic, in cycles a vector

 private:
  [[nodiscard]] VectorBody::Use use_of(const ir::Op& op) const;
};

}  // namespace tilewright::cpu
