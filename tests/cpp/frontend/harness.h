// Runs small kernels through the interpreter, with data written as doubles.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <limits>

#include "ir/scalar.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {

using Numbers = std::vector<double>;
inline constexpr DType kInt = DType::Int32;
inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

inline Array make_array(const Extents& shape, const Numbers& numbers, DType dtype = DType::Float32) {
  Array array(dtype, shape);
  for (int64_t i = 0; i < array.size(); ++i) {
    ir::store_scalar(ir::from_double(dtype, numbers.at(i)), array.data<char>() + i * item_size(dtype));
  }
  return array;
}

inline Numbers numbers(const Array& array) {
  Numbers all(array.size());
  for (int64_t i = 0; i < array.size(); ++i) {
    all[i] = ir::to_double(ir::load_scalar(array.dtype(), array.data<char>() + i * item_size(array.dtype())));
  }
  return all;
}

inline Numbers counting(int64_t count) {
  Numbers all(count);
  for (int64_t i = 0; i < count; ++i) all[i] = static_cast<double>(i);
  return all;
}

// A builder that keeps the data of its arguments.
class Sketch : public Builder {
 public:
  Tensor input(const Extents& shape, const Numbers& values, DType dtype = DType::Float32) {
    return input(std::vector<Dim>(shape.begin(), shape.end()), shape, values, dtype);
  }
  Tensor input(const std::vector<Dim>& dims, const Extents& shape, const Numbers& values,
               DType dtype = DType::Float32) {
    const std::string name(1, static_cast<char>('a' + arguments_.size()));
    arguments_.emplace_back(arrays_.emplace_back(make_array(shape, values, dtype)).ref());
    return argument(name, dtype, dims);
  }
  Index integer(int64_t value) {
    arguments_.emplace_back(value);
    return integer_argument("n");
  }
  Tensor real(double value) {
    arguments_.emplace_back(value);
    return float_argument("scale");
  }

  std::vector<Numbers> run(const std::vector<Tensor>& results) {
    std::vector<Numbers> all;
    for (const Array& result : finish(results).interpret(arguments_)) all.push_back(numbers(result));
    return all;
  }
  [[nodiscard]] Numbers contents(int input) const { return numbers(arrays_[input]); }

 private:
  std::vector<Array> arrays_;
  std::vector<Argument> arguments_;
};

// Matches results, each within a float32's rounding.
inline auto Are(const std::vector<Numbers>& expected) {
  std::vector<testing::Matcher<Numbers>> results;
  for (const Numbers& result : expected) {
    std::vector<testing::Matcher<double>> items;
    for (const double x : result)
      items.push_back(testing::NanSensitiveDoubleNear(x, std::isfinite(x) ? 2e-6 * std::abs(x) : 0));
    results.push_back(testing::ElementsAreArray(items));
  }
  return testing::ElementsAreArray(results);
}

template <class Kind = CompileError>
std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace tilewright::test

#define EXPECT_REFUSED(Kind, action, message)                                      \
  EXPECT_THAT(tilewright::test::refusal<Kind>([&] { static_cast<void>(action); }), \
              testing::HasSubstr(message))
