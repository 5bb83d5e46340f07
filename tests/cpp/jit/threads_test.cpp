// Compiled kernels on any number of threads. `make test-threads` builds their code under ThreadSanitizer too.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "frontend/harness.h"
#include "runtime/support.h"

namespace tilewright::test {
namespace {

using enum DType;
using Threads = runtime::OnFourThreads;

Array random_array(const Extents& shape, unsigned seed) {
  Array array(Float32, shape);
  std::minstd_rand random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::generate_n(array.data<float>(), array.size(), [&] { return uniform(random); });
  return array;
}

bool same_bits(const Array& a, const Array& b) {
  return a.shape() == b.shape() && std::memcmp(a.data(), b.data(), a.size() * item_size(a.dtype())) == 0;
}

// Calls with `x`, then `rest`, and gives the results. Each call follows one on other data, so that a task
// which starts too early cannot find the right values left in the workspace.
std::vector<Array> same_on_any_threads(const Kernel& kernel, const Array& x,
                                       const std::vector<ArrayRef>& rest = {}) {
  const Array other = random_array(x.shape(), 999);
  auto call = [&](const Array& first) {
    std::vector<Argument> arguments = {first.ref()};
    arguments.insert(arguments.end(), rest.begin(), rest.end());
    return kernel(arguments);
  };
  set_num_threads(1);
  std::vector<Array> expected = call(x);
  for (int threads : {2, 7, 64}) {
    set_num_threads(threads);
    call(other);
    EXPECT_TRUE(std::ranges::equal(call(x), expected, same_bits)) << "on " << threads << " threads";
  }
  return expected;
}

TEST_F(Threads, ASplitTopKAndALongSum) {
  Builder b;
  const Tensor x = b.argument("x", Float32, {"n"});
  const Kernel kernel = b.finish({topk(x, 100).values, sum(x * x)});
  const Array data = random_array({600001}, 1);
  const std::vector<Array> results = same_on_any_threads(kernel, data);

  Numbers all(data.data<float>(), data.data<float>() + data.size());
  const double total = std::inner_product(all.begin(), all.end(), all.begin(), 0.0);
  EXPECT_NEAR(numbers(results[1])[0], total, 1e-5 * total);
  std::partial_sort(all.begin(), all.begin() + 100, all.end(), std::greater());
  EXPECT_EQ(numbers(results[0]), Numbers(all.begin(), all.begin() + 100));
}

TEST_F(Threads, AChainOfMatmulsAndSoftmax) {
  Builder b;
  const Tensor x = b.argument("x", Float32, {"t", 48});
  const Tensor w = b.argument("w", Float32, {48, 48});
  const Tensor hidden = tanh(matmul(x, w));
  const Tensor weights = softmax(matmul(hidden, hidden.T()));
  const Kernel kernel = b.finish({matmul(matmul(weights, hidden), w), sum(weights, {.axis = 1})});
  const Array matrix = random_array({48, 48}, 2);
  const std::vector<Array> results = same_on_any_threads(kernel, random_array({333, 48}, 3), {matrix.ref()});
  EXPECT_THAT(numbers(results[1]), testing::Each(testing::DoubleNear(1, 1e-5)));
}

TEST_F(Threads, IndependentBranchesThatJoin) {
  Builder b;
  const Tensor x = b.argument("x", Float32, {"r", "c"});
  const Tensor rows = sum(exp(x), {.axis = 1, .keepdims = true});
  const Tensor columns = max(x, {.axis = 0});
  const Kernel kernel = b.finish({x / rows - columns, cumsum(x, 1), sum(rows), sum(exp(x), {.axis = 0})});
  const std::vector<Array> results = same_on_any_threads(kernel, random_array({517, 1031}, 4));
  const Numbers by_column = numbers(results[3]);
  const double total = std::accumulate(by_column.begin(), by_column.end(), 0.0);
  EXPECT_NEAR(numbers(results[2])[0], total, 1e-5 * total);
}

TEST_F(Threads, ARaggedParallelLoop) {
  const Numbers starts = {0, 3, 3, 5000, 5100, 5101, 6500};
  const int64_t batch = std::ssize(starts) - 1;
  Builder b;
  const Tensor x = b.argument("x", Float32, {"t", 64});
  const Tensor offsets = b.argument("offsets", Int32, {batch + 1});
  const Tensor shares = b.empty(x.shape());
  Variables none;
  for (Loop loop(b, {.stop = batch, .parallel = true}); loop.trace(none);) {
    const Slice own{to_index(offsets[{loop.index()}]), to_index(offsets[{loop.index() + 1}])};
    const Tensor part = exp(x[{own}]);
    assign(shares, {own}, part / sum(part, {.axis = 0}));
  }
  const Kernel kernel = b.finish({shares, sum(shares, {.axis = 0})});
  const Array bounds = make_array({batch + 1}, starts, Int32);
  const std::vector<Array> results = same_on_any_threads(kernel, random_array({6500, 64}, 5), {bounds.ref()});
  // Each column of each sequence that is not empty sums to 1.
  EXPECT_THAT(numbers(results[1]), testing::Each(testing::DoubleNear(5, 1e-4)));
}

}  // namespace
}  // namespace tilewright::test
