// Picks the instruction set. Each target defines, in tl::target and on the compiler's own vectors:
//
//   kVectorBytes, kRegisters, kHasFma, kHasHalf
//   kDotIsUnsigned              whether dot<i8> takes the bytes of a as unsigned
//   kHasByteDot, kHasPairDot    whether there is a dot<i8>, and a multiply_pairs
//   load(p, lanes)              widens to 32 bits; dead lanes are zero, and their memory is not touched
//   store(p, v, lanes)          truncates each lane to the type in memory
//   store_selected(p, v, bits)  the lanes whose bit is set
//   load_bytes(p, count), store_bytes(p, v, count)   the start of a whole register; the rest loads as zero
//   greater_bits(a, b), equal_bits(a, b)             a comparison, with one bit for each lane
//   compress(p, v, bits)        writes the selected lanes side by side, and anything after them up to p[N);
//                               returns their number
//   larger(a, b), smaller(a, b) of floats; b if they are equal or either is NaN
//   fma(a, b, c), horner_step(a, b, c)               a * b + c, in c's register and in a's
//   add_product(c, a, b)        the same, where a or b may come straight from memory
//   sqrt(v), round<Mode>(v)
//   scale(v, n)                 v * 2^n, for v near 1 and a whole number n within 250 of zero
//   look_up(table, at)          of 16 floats, the one that the low four bits of each lane number
//   gather(table, at)           the float that each lane numbers
//   shuffle_bytes(v, at)        within each 16 bytes of v, the one that each byte of `at`, below 16, numbers
//   multiply_pairs(a, b)        of a's unsigned bytes and b's signed ones, each pair's sum in 16 bits
//   round_pairs(a, b)           as bf16, side by side in each lane; it may flush subnormals
//   dot<T>(sum, a, b)           adds the products of the T in each lane, for each narrow T that it supports
//   dot_broadcast(sum, p, b)    dot<bf16> or dot<i8>, with the lane at p in every lane of the other side
//   load_as_halves(p)           a register of 16-bit lanes, from bytes
//   load_high_halves(p)         a register of 32-bit lanes, with a bf16 in the top of each
//   keep_in_register(v)         stops the compiler from loading v again for each use
//   claim_register(a, b, c)     takes one more register for an instant, while those three are live
//   keep_order()                stops it from starting later loads early, if it is apt to
//   finish(v)                   stops it from putting off the work on v, if it is apt to
//   tied(p, v)                  p, but not before v is computed, if it is apt to bunch prefetches
//   from_i64(v)                 to f32, with one rounding
//   from_half(v), to_half(v)    if kHasHalf, with an f16 in each 32-bit lane
//   load_from_half(p)           if kHasHalf
#pragma once

#ifdef TL_EMULATE_WIDE
#include "target_portable.h"
#elif defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#include "target_avx512.h"
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#include "target_avx2.h"
#elif defined(__AARCH64EL__) && defined(__ARM_NEON)
#include "target_neon.h"
#else
#include "target_portable.h"
#endif

namespace tl::detail {

// The lanes of a whole register.
template <class T>
inline constexpr int kLanes = target::kVectorBytes / sizeof(Widened<T>);
template <class T>
using Register = Raw<Widened<T>, kLanes<T>>;

template <class Mask>
TL_INLINE bool any(Mask mask) {
  return target::greater_bits(Mask{}, mask) != 0;
}

}  // namespace tl::detail
