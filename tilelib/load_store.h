// Vectors from and to memory. Only the live lanes' elements are written, and nothing outside their span is
// read. Pointers need only their element's alignment.
#pragma once

#include "target.h"

namespace tl {
namespace detail {

// Between a vector and its lanes as they are in memory, which differ for booleans alone.
template <class T, class V>
TL_INLINE Vec<T, width_of<V>> from_stored(V v) {
  if constexpr (is<T, boolean>) v = v != 0;
  return {v};
}
template <class T, int N>
TL_INLINE auto to_stored(Vec<T, N> v) {
  if constexpr (is<T, boolean>) v.raw &= 1;
  return v.raw;
}

template <class T>
TL_INLINE Widened<T> widen(T value) {
  return __builtin_bit_cast(Stored<T>, value);
}

template <class T, int... I>
TL_INLINE auto load_every(const T* p, index stride, Sequence<I...>) {
  return from_stored<T>(Raw<Widened<T>, sizeof...(I)>{widen(p[I * stride])...});
}

template <int N>
constexpr int reversed(int lane) {
  return N - 1 - lane;
}
// The even elements of two vectors that overlap by one, so that the second ends with the last one wanted.
template <int N>
constexpr int even_element(int lane) {
  return 2 * lane + (2 * lane >= N);
}
template <int First>
constexpr int doubled(int lane) {
  return (First + lane) / 2;
}

}  // namespace detail

template <class T, class Lanes>
TL_INLINE Vec<T, Lanes::width> load(const T* p, Lanes lanes) {
  return detail::from_stored<T>(target::load(reinterpret_cast<const detail::Stored<T>*>(p), lanes));
}

template <class T, int N, class Lanes>
TL_INLINE void store(T* p, Vec<T, N> v, Lanes lanes) {
  target::store(reinterpret_cast<detail::Stored<T>*>(p), detail::to_stored(v), lanes);
}

template <class T, class Lanes>
TL_INLINE Vec<T, Lanes::width> splat(T value, Lanes) {
  return detail::from_stored<T>(detail::broadcast<typename Vec<T, Lanes::width>::Raw>(detail::widen(value)));
}

// Out of line, since a kernel may have many long fills, and a loop for each would be slow to compile.
template <int N, class T>
TL_OUTLINE void fill(T* p, index count, T value) {
  for_vectors<N>(count,
                 [&](index j, auto lanes) TL_INLINE_LAMBDA { store(p + j, splat(value, lanes), lanes); });
}

// first + lane * step, wrapping.
template <class Lanes>
TL_INLINE Vec<i64, Lanes::width> iota(index first, index step, Lanes) {
  return {detail::as<i64>(detail::lane_numbers<detail::Raw<u64, Lanes::width>>() * u64(step) + u64(first))};
}
template <class Lanes>
TL_INLINE Vec<i32, Lanes::width> iota32(index first, index step, Lanes) {
  return {detail::as<i32>(detail::lane_numbers<detail::Raw<u32, Lanes::width>>() * u32(step) + u32(first))};
}

// The vector of fn(lane), which is called for the live lanes in order.
template <class Lanes, class Fn>
TL_INLINE auto load_each(Lanes lanes, Fn&& fn) {
  using T = decltype(detail::decayed(fn(index{})));
  typename Vec<T, Lanes::width>::Raw v{};
  TL_ROLLED for (index lane = 0; lane < lanes.count; ++lane) v[lane] = detail::widen<T>(fn(lane));
  return detail::from_stored<T>(v);
}

// Stores each live lane at fn(lane), in order.
template <class T, int N, class Lanes, class Fn>
TL_INLINE void store_each(Vec<T, N> v, Lanes lanes, Fn&& fn) {
  const auto stored = detail::to_stored(v);
  TL_ROLLED for (index lane = 0; lane < lanes.count; ++lane) {
    *fn(lane) = __builtin_bit_cast(T, detail::Stored<T>(stored[lane]));
  }
}

template <class T, class Stride, class Lanes>
TL_INLINE Vec<T, Lanes::width> load_strided(const T* p, Stride stride, Lanes lanes) {
  using namespace detail;
  constexpr int N = Lanes::width;
  constexpr bool kFull = is<Lanes, Full<N>>;
  if constexpr (is<Stride, Fixed<1>>) {
    return load(p, lanes);
  } else if constexpr (is<Stride, Fixed<-1>> && kFull) {
    const auto v = load(p - (N - 1), lanes).raw;
    return {shuffle<reversed<N>>(v, v)};
  } else if constexpr (is<Stride, Fixed<2>> && kFull) {
    return {shuffle<even_element<N>>(load(p, lanes).raw, load(p + N - 1, lanes).raw)};
  } else if constexpr (is<Stride, Fixed<2>>) {
    const index items = 2 * lanes.count - 1;
    const auto low = load(p, Part<N>{min(items, N)}).raw;
    return {shuffle<even_element<N>>(low, items < N ? low : load(p + N - 1, Part<N>{items - N + 1}).raw)};
  } else if constexpr (kFull) {
    return load_every(p, stride, CountTo<N>{});
  } else {
    return load_each(lanes, [&](index lane) TL_INLINE_LAMBDA { return p[lane * stride]; });
  }
}

template <class T, class Stride, int N, class Lanes>
TL_INLINE void store_strided(T* p, Stride stride, Vec<T, N> v, Lanes lanes) {
  using namespace detail;
  constexpr bool kFull = is<Lanes, Full<N>>;
  if constexpr (is<Stride, Fixed<1>>) {
    store(p, v, lanes);
  } else if constexpr (is<Stride, Fixed<-1>> && kFull) {
    store(p - (N - 1), Vec<T, N>{shuffle<reversed<N>>(v.raw, v.raw)}, lanes);
  } else if constexpr (is<Stride, Fixed<2>> && kFull) {
    constexpr u32 kEven = ((1U << N) - 1) / 3;
    const auto stored = to_stored(v);
    auto* out = reinterpret_cast<Stored<T>*>(p);
    target::store_selected(out, shuffle<doubled<0>>(stored, stored), kEven);
    target::store_selected(out + N - 1, shuffle<doubled<N - 1>>(stored, stored), kEven << 1);
  } else {
    store_each(v, lanes, [&](index lane) TL_INLINE_LAMBDA { return p + lane * stride; });
  }
}

}  // namespace tl
