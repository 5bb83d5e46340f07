// Element types.
#pragma once

#include <cstdint>
#include <string_view>

namespace tilewright {

// Bool, Int8, Float32, BFloat16 and so on: the first column of dtypes.def.
enum class DType : uint8_t {
#define TW_DTYPE(id, ...) id,
#include "tilewright/dtypes.def"
};

// NumPy's name for the type, such as "bfloat16".
std::string_view name(DType dtype);

// The size of one element in bytes.
int item_size(DType dtype);

}  // namespace tilewright
