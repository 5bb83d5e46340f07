// After every pass, and under any tile sizes, the interpreter gives what it gave before the first.
#include <random>

#include "frontend/harness.h"
#include "interpreter/interpreter.h"
#include "passes/kernels.h"
#include "passes/pipeline.h"

namespace tilewright::test {
namespace {

// Runs on seeded, dense arguments whose dynamic sizes are named t and s.
std::vector<Numbers> results_of(const ir::Function& function, int64_t t, int64_t s) {
  std::vector<int64_t> values(function.next_id);
  for (const Index& symbol : function.integers)
    values[ir::symbol_id(symbol)] = to_string(symbol) == "t" ? t : s;
  std::mt19937 random(7);
  std::vector<Array> arrays;
  std::vector<void*> data;
  for (const auto* buffers : {&function.arguments, &function.results}) {
    for (const ir::Value& buffer : *buffers) {
      Extents shape;
      for (const Index& size : buffer->shape) shape.push_back(ir::evaluate(size, values));
      int64_t count = 1;
      for (int d = buffer->rank() - 1; d >= 0; count *= shape[d--]) {
        const bool is_stride =
            ir::as_symbol(buffer->strides[d]) != nullptr && ir::bounds(buffer->strides[d]).low < 0;
        if (is_stride) values[ir::symbol_id(buffer->strides[d])] = count;
      }
      Numbers items(count);
      for (double& item : items) item = std::uniform_real_distribution(-1.0, 1.0)(random);
      data.push_back(arrays.emplace_back(make_array(shape, items, buffer->dtype)).data());
    }
  }
  std::vector<int64_t> integers;
  integers.reserve(function.integers.size());
  for (const Index& symbol : function.integers) integers.push_back(values[ir::symbol_id(symbol)]);
  interpret(function, data, integers);
  std::vector<Numbers> results;
  for (const Array& array : std::span(arrays).subspan(function.arguments.size()))
    results.push_back(numbers(array));
  return results;
}

void expect_same_meaning(const Definition& define, const std::vector<std::pair<int64_t, int64_t>>& sizes) {
  using Tiles = std::map<std::string, int64_t>;
  for (const auto& [target, tiles] :
       {std::pair(wide_target(), Tiles{}), std::pair(wide_target(), Tiles{{"t", 3}, {"s", 8}}),
        std::pair(Target{.backend = &cpu::backend()}, Tiles{{"t", 1}, {"s", 5}})}) {
    const ir::Function original = trace(define, tiles);
    const auto compare = [&](std::string_view pass, const ir::Function& function) {
      for (const auto& [t, s] : sizes) {
        const std::vector<Numbers> expected = results_of(original, t, s);
        const std::vector<Numbers> found = results_of(function, t, s);
        for (size_t i = 0; i < expected.size(); ++i) {
          EXPECT_THAT(found[i], testing::Pointwise(testing::DoubleNear(2e-5), expected[i]))
              << "after " << pass << " at " << t << ", " << s;
        }
      }
    };
    passes::lower(original, target, {.observer = compare});
  }
}

TEST(Meaning, Indexer) { expect_same_meaning(indexer(16, 6, 9), {{1, 70}, {5, 4}, {0, 3}, {2, 0}}); }
TEST(Meaning, IndexerWithAShortlist) { expect_same_meaning(indexer(2, 2, 128), {{1, 700}, {2, 100}}); }
TEST(Meaning, CausalAttention) { expect_same_meaning(causal_attention(16), {{1, 30}, {22, 22}, {3, 0}}); }
TEST(Meaning, TwoResultsOfOneTile) { expect_same_meaning(add_and_normalise(37), {{7, 7}, {0, 0}}); }
TEST(Meaning, ReshapesAndConcatenation) { expect_same_meaning(regrouped(48), {{7, 19}}); }
TEST(Meaning, GatherWithAbsentRows) { expect_same_meaning(gathered(20), {{4, 41}, {2, 10}, {2, 0}}); }

}  // namespace
}  // namespace tilewright::test
