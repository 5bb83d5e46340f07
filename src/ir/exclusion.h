// Where a mask makes a value -inf, or whatever else adds nothing to a reduction.
#pragma once

#include "ir/function.h"

namespace tilewright::ir {

// The operation that makes a tensor, or null if it may not be looked into.
using Makers = std::function<const Op*(const Value&)>;

struct Exclusion {
  Expr formula;          // a bool: where it is true, the value is certainly nothing
  bool has_sum = false;  // it takes -inf plus anything to be -inf
};

// Follows `value` through choices, scales and conversions to the constant `nothing`, and with `through_sums`
// to terms that may be -inf. Nothing if that leads nowhere.
std::optional<Exclusion> find_exclusion(const Expr& value, Scalar nothing, bool through_sums,
                                        const Makers& makers);

}  // namespace tilewright::ir
