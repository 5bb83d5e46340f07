#pragma once

#include "backends/cpu/source.h"

namespace tilewright::cpu {

// The statements of an innermost loop, which handles one vector of points. In it `lanes` says which lanes
// are live, and the variable of the lane axis is the position of the first.
class VectorBody {
 public:
  // With no `var` there is one live lane.
  VectorBody(Source& out, std::optional<Index> var, int lanes)
      : out_(out), var_(std::move(var)), lanes_(lanes) {}

  // How a value is used. Only an accumulation may add a product without rounding it.
  enum class Use : uint8_t { Plain, Summed, Update };

  // An expression for the vector, after the statements that it needs. If it is Summed, a product may come
  // unmultiplied.
  std::string evaluate(const ir::Expr& expr, Use use = Use::Plain);
  void store(const ir::Element& target, const std::string& vector);
  // Gives `vector` a name, which from now on stands for any read of `tile`.
  const std::string& keep(const ir::Value& tile, const std::string& vector);
  void assume(const ir::Value& tile, const std::string& name) { registers_[tile] = name; }

 private:
  std::string load(const ir::Element& element);
  std::string positions(const Index& index, DType dtype);
  std::string bind(const std::string& hint, const std::string& vector);
  [[nodiscard]] std::optional<Index> stride(const ir::Element& element) const;
  // Shifts the lane axis by `lane`, the argument of a per-lane lambda.
  [[nodiscard]] ir::Substitution at_lane() const;
  std::string lane_lambda(const std::string& result);
  [[nodiscard]] bool vary(const std::vector<Index>& indices) const;
  // `code` if none of the guards is absent, or else `otherwise`.
  std::string unless_absent(const std::vector<Index>& guards, const std::string& code,
                            const std::string& otherwise);

  Source& out_;
  std::optional<Index> var_;
  int lanes_;
  std::map<ir::Value, std::string> registers_;
};

}  // namespace tilewright::cpu
