// Builds a scaled softmax, compiles it, runs it and checks it against plain loops.
#include <tilewright/tilewright.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <span>
#include <vector>

namespace tw = tilewright;

namespace {

constexpr int64_t kColumns = 1000;

// One compilation serves any number of rows, and any scale.
tw::Kernel build() {
  tw::Builder builder("scaled_softmax");
  const tw::Tensor x = builder.argument("x", tw::DType::Float32, {"rows", kColumns});
  const tw::Tensor scale = builder.float_argument("scale");
  return builder.finish({tw::softmax(x * scale)});
}

bool is_softmax(std::span<const float> row, double scale, const float* result) {
  double total = 0;
  for (const float x : row) total += std::exp(scale * x);
  return std::ranges::all_of(row, [&](float x) {
    const double expected = std::exp(scale * x) / total;
    return std::abs(*result++ - expected) <= 1e-5 * expected;
  });
}

}  // namespace

int main() try {
  const tw::Kernel softmax = build();
  const double scale = 0.125;
  for (const int64_t rows : {1, 37}) {
    std::vector<float> x(rows * kColumns);
    for (size_t i = 0; i < x.size(); ++i) x[i] = 20 * std::sin(static_cast<float>(i));

    const std::vector<tw::Array> results =
        softmax({tw::ArrayRef{x.data(), tw::DType::Float32, {rows, kColumns}}, scale});

    for (int64_t row = 0; row < rows; ++row) {
      const int64_t start = row * kColumns;
      if (!is_softmax(std::span(x).subspan(start, kColumns), scale, results[0].data<float>() + start)) {
        std::cerr << "row " << row << " is wrong\n";
        return 1;
      }
    }
    std::cout << "softmax of " << rows << " x " << kColumns << ": matches the reference\n";
  }
} catch (const tw::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
