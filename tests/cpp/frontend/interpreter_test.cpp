// What the interpreter runs, but only passes make.
#include "interpreter/interpreter.h"

#include <cmath>

#include "frontend/harness.h"

namespace tilewright::test {
namespace {

using namespace ir;

TEST(Interpreter, ExpContractGivesTheSumTheMaximumAndTheTotal) {
  Function f;
  const Value x = f.new_buffer("x", DType::Float32, {2, 2});
  const Value v = f.new_buffer("v", DType::Float32, {2, 2});
  f.arguments = {x, v};
  const std::vector axes = {f.new_axis("i", 2), f.new_axis("d", 2), f.new_axis("s", 2, Role::Reduced)};
  const std::vector results = {f.new_tensor("", DType::Float32, {2, 2}),
                               f.new_tensor("", DType::Float32, {2}), f.new_tensor("", DType::Float32, {2})};
  f.body.ops.push_back(
      {.kind = ExpContract{},
       .axes = axes,
       .operands = {ir::read({x, {axes[0].var, axes[2].var}}), ir::read({v, {axes[2].var, axes[1].var}})},
       .results = results});
  for (const Value& result : results) {
    f.results.push_back(f.new_buffer("", DType::Float32, result->shape));
    Op store;
    for (const Index& size : result->shape) store.axes.push_back(f.new_axis("i", size));
    store.kind = Store{{f.results.back(), store.result_vars()}};
    store.operands = {ir::read({result, store.result_vars()})};
    f.body.ops.push_back(store);
  }
  const std::array arrays = {make_array({2, 2}, {99, 100, -kInf, -kInf}), make_array({2, 2}, {1, 2, 3, 4}),
                             make_array({2, 2}, counting(4)), make_array({2}, counting(2)),
                             make_array({2}, counting(2))};
  std::array<void*, 5> data{};
  std::ranges::transform(arrays, data.begin(), [](const auto& array) { return array.data(); });
  interpret(f, data, {});
  const double e = std::exp(-1.0);
  EXPECT_THAT((std::vector{numbers(arrays[2]), numbers(arrays[3]), numbers(arrays[4])}),
              Are({{e + 3, 2 * e + 4, 0, 0}, {100, -kInf}, {e + 1, 0}}));
}

}  // namespace
}  // namespace tilewright::test
