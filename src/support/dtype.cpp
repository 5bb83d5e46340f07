#include "tilewright/dtype.h"

#include <array>

namespace tilewright {

std::string_view name(DType dtype) {
  static constexpr std::array<std::string_view, 11> kNames{"bool",     "int8",    "uint8",         "int16",
                                                           "int32",    "int64",   "float8_e4m3fn", "float16",
                                                           "bfloat16", "float32", "float64"};
  return kNames.at(static_cast<size_t>(dtype));
}

int item_size(DType dtype) {
  static constexpr std::array kBytes{1, 1, 1, 2, 4, 8, 1, 2, 2, 4, 8};
  return kBytes.at(static_cast<size_t>(dtype));
}

}  // namespace tilewright
