// Arithmetic on run-time integers near the ends of int64.
#pragma once

#include "frontend/operation.h"

namespace tilewright::frontend {

// The simplifier takes an Index to be an exact integer. This keeps that true of `result`, which is `fn` of
// `a` and `b`. Arithmetic on sizes, counters and integer arguments is checked, and overflow is a ValueError.
// Arithmetic on data of 64 bits wraps, behind a symbol that the simplifier cannot see through.
Index guard_overflow(const Operation& op, ir::Fn fn, const Index& a, const Index& b, const Index& result);

// A mere sum of such data stays in view, since it is often a position. This hides it from a comparison.
Index as_compared(const Operation& op, const Index& x);

}  // namespace tilewright::frontend
