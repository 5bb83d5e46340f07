// Small kernels of the kinds that the passes treat differently. They return their results, unfinished.
#pragma once

#include "backends/cpu/backend.h"
#include "jit/program.h"
#include "tilewright/tilewright.h"

namespace tilewright::test {

using Definition = std::function<std::vector<Tensor>(Builder&)>;

inline ir::Function trace(const Definition& define, const std::map<std::string, int64_t>& tiles = {}) {
  Builder builder;
  const std::vector<Tensor> results = define(builder);
  for (const auto& [name, size] : tiles) builder.set_tile(name, size);
  return jit::KernelAccess::program(builder.finish(results)).function;
}

inline Target wide_target() {
  return {.name = "wide",
          .vector_bytes = 64,
          .vector_registers = 32,
          .dot_bfloat16 = true,
          .dot_int16 = true,
          .dot_int8 = true,
          .backend = &cpu::backend()};
}

inline Definition indexer(int64_t heads, int64_t size, int64_t k) {
  return [=](Builder& b) {
    const Tensor q = b.argument("q", DType::BFloat16, {"t", heads, size});
    const Tensor keys = b.argument("k", DType::BFloat16, {"s", size});
    const Tensor w = b.argument("w", DType::Float32, {"t", heads});
    const Tensor score = sum(relu(matmul(q, transpose(keys))) * expand_dims(w, 2), {.axis = 1});
    return std::vector{topk(score, k).values};
  };
}

inline Definition causal_attention(int64_t size) {
  return [=](Builder& b) {
    const Tensor q = b.argument("q", DType::Float32, {"t", size});
    const Tensor k = b.argument("k", DType::Float32, {"s", size});
    const Tensor v = b.argument("v", DType::Float32, {"s", size});
    const Tensor seen = b.arange(k.shape()[0]) <= expand_dims(b.arange(q.shape()[0]), 1);
    const Tensor z = matmul(q, transpose(k)) * 0.25;
    return std::vector{matmul(softmax(z, -1, seen), v), logsumexp(z, {.axis = -1, .where = seen})};
  };
}

inline Definition add_and_normalise(int64_t width) {
  return [=](Builder& b) {
    const Tensor x = b.argument("x", DType::Float32, {"t", width});
    const Tensor h = x + b.argument("y", DType::Float32, {"s", width});
    return std::vector{h * rsqrt(mean(h * h, {.axis = -1, .keepdims = true})), h};
  };
}

// Groups of a product are scaled and swapped: a reshape and a concatenation between operations.
inline Definition regrouped(int64_t width) {
  return [=](Builder& b) {
    const Tensor x = b.argument("x", DType::Float32, {"t", "s"});
    const Tensor groups =
        reshape(matmul(x, b.argument("w", DType::Float32, {"s", width})), {x.shape()[0], -1, 8});
    const std::vector<Tensor> halves =
        split(groups / max(abs(groups), {.axis = -1, .keepdims = true}), 2, -1);
    return std::vector{cumsum(reshape(concatenate({halves[1], -halves[0]}, -1), {x.shape()[0], width}), -1)};
  };
}

// Sums the rows that each query's best keys select.
inline Definition gathered(int64_t width) {
  return [=](Builder& b) {
    const Tensor best = topk(b.argument("score", DType::Float32, {"t", "s"}), 24).indices;
    return std::vector{sum(take(b.argument("rows", DType::Float32, {"s", width}), best, 0, 0), {.axis = 1})};
  };
}

}  // namespace tilewright::test
