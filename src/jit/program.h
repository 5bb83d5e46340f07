// What a Kernel is inside: a function, how to call it, and its code once compiled.
#pragma once

#include <atomic>
#include <mutex>

#include "ir/function.h"
#include "jit/library.h"
#include "tilewright/kernel.h"

namespace tilewright::jit {

// No tensor may have more elements, so that sizes in bytes, and sums of a few, stay within 64 bits.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;
inline constexpr std::string_view kElementLimit = "a tensor may have at most 2**56 elements";

// Multiplies sizes. It leaves out zeros, since the strides of an empty tensor must not overflow either.
struct ElementCount {
  int64_t product = 1;

  // False if the size is negative, or takes the product over the limit.
  [[nodiscard]] bool multiply(int64_t size) {
    return size == 0 ||
           (size > 0 && !__builtin_mul_overflow(product, size, &product) && product <= kMaxElements);
  }
};

struct Parameter {
  enum class Kind : uint8_t { Tensor, Integer, Float };
  Kind kind = Kind::Tensor;
  std::string name;
  ir::Value array;                // null for an Integer
  Index symbol;                   // of an Integer
  std::vector<std::string> dims;  // the names of a Tensor's axes, or empty strings
  bool written = false;
};

// The dynamic shape of some tensor in the body, which each call checks against kMaxElements.
struct DynamicShape {
  ir::Shape shape;
  ir::Location location;
};

class Program {
 public:
  Program(ir::Function function, std::vector<Parameter> parameters, std::vector<DynamicShape> shapes);

  const ir::Function function;  // Tensor IR
  const std::vector<Parameter> parameters;
  const std::vector<DynamicShape> shapes;
  const int symbol_count;  // exceeds the id of each of the function's integers
  // TILEWRIGHT_CHECK was 1 when this was made: its calls run in the interpreter, with checks.
  const bool checked;

  // Compiles at the first use, once. A failure is thrown, and the next use tries again.
  [[nodiscard]] tl::Entry entry() const;
  [[nodiscard]] bool compiled() const { return entry_.load(std::memory_order_acquire) != nullptr; }
  [[nodiscard]] std::string source() const;

 private:
  mutable std::mutex mutex_;
  mutable std::optional<Library> library_;
  mutable std::atomic<tl::Entry> entry_ = nullptr;
};

struct KernelAccess {
  static Kernel wrap(std::shared_ptr<const Program> program) { return Kernel(std::move(program)); }
  static const Program& program(const Kernel& kernel) { return *kernel.program_; }
};

}  // namespace tilewright::jit
