// The rows of tilewright/dtypes.def, which explains the columns.
#pragma once

#include <array>
#include <cstddef>

#include "tilewright/dtype.h"

namespace tilewright {

enum class DTypeKind : uint8_t {
  Bool,
  Unsigned,
  Signed,
  Float
};  // in the order of NumPy's "same_kind" casts

struct DTypeTraits {
  DType dtype;
  std::string_view name;
  int bytes;
  DTypeKind kind;
  int exponent_bits;
  int mantissa_bits;
  bool has_infinity;
  std::string_view tilelib_name;
  int dlpack_code;
};

inline constexpr std::array kDTypes{
#define TW_DTYPE(id, name, bytes, kind, exponent, mantissa, infinity, tilelib, library, dlpack) \
  DTypeTraits{DType::id, name, bytes, DTypeKind::kind, exponent, mantissa, infinity, tilelib, dlpack},
#include "tilewright/dtypes.def"
};

constexpr const DTypeTraits& traits(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)); }

}  // namespace tilewright
