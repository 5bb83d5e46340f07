// Integer and bool scalars as Indices. Arithmetic among them needs no operation, so that sizes, bounds and
// conditions are known without waiting for any tensor.
#pragma once

#include "frontend/operation.h"

namespace tilewright::frontend {

// A scalar whose value is `index`, which is within the type's range.
Tensor index_scalar(const Operation& op, const Index& index, DType dtype, bool weak);
// The value that a tensor of rank 0 has now, as a scalar.
Tensor snapshot(const Operation& op, const Tensor& x);
// The value of an integer or bool of rank 0.
Index index_of(const Operation& op, const Tensor& x);
// 1 if `condition`, which has one element, is true, and otherwise 0.
Index truth(const Operation& op, const Tensor& condition);

// These give nothing unless the operands are Indices, not all constant, and the result can be one.
// `dtype` is the type in which `fn` is computed.
std::optional<Tensor> apply_to_indices(const Operation& op, ir::Fn fn, const Tensor& a, const Tensor& b,
                                       DType dtype);
std::optional<Tensor> convert_index(const Operation& op, const Tensor& x, DType dtype);

// Requires that a weak integer can be taken as `dtype`.
void require_fit(const Operation& op, const Tensor& x, DType dtype);
// How many items range(start, stop, step) has, if that is positive.
Index range_length(const Operation& op, const Index& start, const Index& stop, int64_t step);

}  // namespace tilewright::frontend
