// Element types.
#pragma once

#include <cstdint>
#include <string_view>

namespace tilewright {

enum class DType : uint8_t {
  Bool,
  Int8,
  UInt8,
  Int16,
  Int32,
  Int64,
  Float8E4M3FN,
  Float16,
  BFloat16,
  Float32,
  Float64,
};

// NumPy's name for the type, such as "bfloat16".
std::string_view name(DType dtype);

// The size of one element in bytes.
int item_size(DType dtype);

}  // namespace tilewright
