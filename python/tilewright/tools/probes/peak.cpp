// The target's fastest multiply-add for a type, issued back to back on registers by every worker.
// integers: the type (0 float32, 1 bfloat16, 2 int8) and the steps per task. data[0] receives the number of
// operations done, a multiply-add counting as two.
#include "tilelib/abi.h"

namespace {

// Enough independent chains to cover the latency of every unit, while leaving registers for the operands.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kChains = 24;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kChains = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kChains = 24;
#else
constexpr int kLanes = 4, kChains = 12;
#endif

using Vector [[gnu::vector_size(4 * kLanes)]] = float;

// Each step is volatile, so that the compiler can neither drop it nor hoist it out of the loop.
struct Float32 {
  static constexpr int kProductsPerLane = 1;
  static void step(Vector& sum, Vector a, Vector b) {
#if defined(__AVX2__)
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__x86_64__)
    asm volatile("mulps %2, %1; addps %1, %0" : "+x"(sum), "+x"(a) : "x"(b));
#elif defined(__aarch64__)
    asm volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
#else
    asm volatile("" : "+m"(a), "+m"(sum));
    sum += a * b;
#endif
  }
};

// A type with no instruction of its own is widened to one that has.
#ifdef __AVX512BF16__
struct BFloat16 {
  static constexpr int kProductsPerLane = 2;
  static void step(Vector& sum, Vector a, Vector b) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
};
#else
using BFloat16 = Float32;
#endif

#if defined(__AVX512VNNI__)
struct Int8 {
  static constexpr int kProductsPerLane = 4;
  static void step(Vector& sum, Vector a, Vector b) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
};
#elif defined(__AVX2__)
struct Int8 {
  static constexpr int kProductsPerLane = 2;
  static void step(Vector& sum, Vector a, Vector b) {
    Vector pairs;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(a), "v"(b));
  }
};
#else
using Int8 = Float32;
#endif

template <class Type>
bool multiply(const void* closure, tl::Runtime* /*runtime*/, tl::index /*task*/, char* /*scratch*/) {
  const tl::index steps = *static_cast<const tl::index*>(closure);
  // Normal numbers, whether read as float32 or as pairs of bfloat16.
  const Vector a = Vector{} + 0x1.347e9ap0F;
  const Vector b = Vector{} + 0x1.a67b1cp-3F;
  Vector sums[kChains] = {};
  for (tl::index i = 0; i < steps; ++i) {
#pragma GCC unroll 24
    for (Vector& sum : sums) Type::step(sum, a, b);
  }
  return true;
}

template <class Type>
bool measure(tl::Runtime* runtime, tl::index steps, double& operations) {
  const tl::index tasks = 128 * runtime->workers;
  const auto instructions = static_cast<double>(tasks * steps * kChains);
  operations = 2 * instructions * kLanes * Type::kProductsPerLane;
  const tl::Launch launch{.task = multiply<Type>, .closure = &steps, .count = tasks, .cycles = instructions};
  return runtime->run(runtime, &launch, 1);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] bool tilewright_kernel(tl::Runtime* runtime, void* const* data,
                                                                 const tl::index* integers) {
  double& operations = *static_cast<double*>(data[0]);
  switch (integers[0]) {
    case 0: return measure<Float32>(runtime, integers[1], operations);
    case 1: return measure<BFloat16>(runtime, integers[1], operations);
    default: return measure<Int8>(runtime, integers[1], operations);
  }
}
