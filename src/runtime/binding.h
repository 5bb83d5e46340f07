// From a call's arguments to what generated code takes, with every check that needs no IR.
#pragma once

#include <memory_resource>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/array.h"

namespace tilewright::runtime {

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

// Run-time sizes, strides and integer arguments are kept in numbered slots.
struct Dimension {
  std::string name;  // may be empty
  int64_t size = 0;  // if it has no slot
  int size_slot = -1;
  int stride_slot = -1;  // without one, the stride must be 1
};

struct Parameter {
  enum class Kind : uint8_t { Tensor, Integer, Float };
  Kind kind = Kind::Tensor;
  std::string name;
  DType dtype = DType::Float32;
  std::vector<Dimension> dims;
  bool written = false;
  int slot = -1;  // of an Integer
};

struct Signature {
  std::string name;
  std::vector<Parameter> parameters;
  std::vector<int> integers;  // the slots that generated code takes, ascending
  int results = 0;
};

// The sizes from `low` to `high`.
struct SizeRange {
  int slot;
  int64_t low;
  int64_t high;
};

struct PartialBinding;

// One call's arguments. It allocates nothing unless there are dozens of them.
class Binding {
 public:
  // Throws TypeError or ValueError. The arguments' data must outlive it; `arguments` need not.
  Binding(const Signature& signature, std::span<const Argument> arguments);
  // With the arguments that `bound` leaves open. It must outlive this.
  Binding(const PartialBinding& bound, std::span<const Argument> rest);

  [[nodiscard]] std::span<const int64_t> slots() const { return slots_; }
  [[nodiscard]] bool is_within(std::span<const SizeRange> ranges) const;

  // Before running, each result needs memory for its row-major elements.
  void set_result(int result, void* data) { data_[data_.size() - signature_.results + result] = data; }
  [[nodiscard]] std::span<void* const> data() const { return data_; }
  [[nodiscard]] std::span<const int64_t> integers() const { return integers_; }

 private:
  void bind(const Parameter& parameter, const Argument& argument);
  void bind(const Parameter& parameter, const ArrayRef& array);
  void gather_integers();

  const Signature& signature_;
  alignas(int64_t) std::array<std::byte, 2048> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<int64_t> slots_{&memory_};
  std::pmr::vector<int64_t> integers_{&memory_};
  std::pmr::vector<double> floats_{&memory_};
  std::pmr::vector<void*> data_ = std::pmr::vector<void*>(&memory_);  // braces would make it an item
};

// These throw TypeError or ValueError, and name the array.

// For memory that the caller provides for a result.
void check_result(std::string_view name, const ArrayRef& array, DType dtype, const Extents& shape);
void check_apart(std::string_view name, const ArrayRef& written, std::string_view other_name,
                 const ArrayRef& other);
// `where` ends the message.
[[noreturn]] void refuse_elements(std::span<const int64_t> shape, std::string_view where);

}  // namespace tilewright::runtime
