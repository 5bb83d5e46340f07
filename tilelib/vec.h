// Vectors, their live lanes, and the loop over them.
#pragma once

#include "scalar.h"

namespace tl {

// Which lanes are live: all, or the first `count` (0 to N). Dead lanes may hold anything.
template <int N>
struct Full {
  static constexpr int width = N;
  static constexpr index count = N;
};
template <int N>
struct Part {
  static constexpr int width = N;
  index count;
};

namespace detail {

template <class T, int N>
struct RawOf {
  using Type [[gnu::vector_size(N * sizeof(T))]] = T;
};
// The compiler's own vector type.
template <class T, int N>
using Raw = typename RawOf<T, N>::Type;

template <class T>
T decayed(T value);
template <class V>
using LaneOf = decltype(decayed(V{}[0]));
template <class V>
inline constexpr int width_of = sizeof(V) / sizeof(LaneOf<V>);

// What holds a T in a register. Narrow types are widened to 32 bits, so that all types share their lanes
// and their instructions: integers by value, storage types by their bits, booleans as 0 or -1.
template <class T>
using Widened = Choose<(sizeof(T) < 4), i32, T>;

// The number type that a T is in memory.
template <class T>
using Stored = Choose<__is_class(T), Choose<sizeof(T) == 2, u16, u8>, T>;

template <class T, class V>
TL_INLINE auto as(V v) {
  return (Raw<T, sizeof(V) / sizeof(T)>)v;
}
template <class V>
TL_INLINE auto as_signed(V v) {
  return as<SignedLike<LaneOf<V>>>(v);
}
template <class V>
TL_INLINE auto as_unsigned(V v) {
  return as<UnsignedLike<LaneOf<V>>>(v);
}
// Lane by lane, as a C++ cast would.
template <class T, class V>
TL_INLINE auto cast(V v) {
  return __builtin_convertvector(v, Raw<T, width_of<V>>);
}
template <class V>
TL_INLINE V broadcast(LaneOf<V> value) {
  return value - V{};  // Adding zero would lose the sign of -0.
}

template <int... I>
struct Sequence {};
template <int N, int... I>
struct CountTo : CountTo<N - 1, N - 1, I...> {};
template <int... I>
struct CountTo<0, I...> : Sequence<I...> {};

template <class V, int... I>
TL_INLINE V lane_numbers(Sequence<I...>) {
  return V{I...};
}
template <class V>
TL_INLINE V lane_numbers() {
  return lane_numbers<V>(CountTo<width_of<V>>{});
}

// The lanes that `Source(lane)` numbers, where b's come after a's.
template <auto Source, class V, int... I>
TL_INLINE V shuffle(V a, V b, Sequence<I...>) {
  return __builtin_shufflevector(a, b, Source(I)...);
}
template <auto Source, class V>
TL_INLINE V shuffle(V a, V b) {
  return shuffle<Source>(a, b, CountTo<width_of<V>>{});
}

template <class V, int N>
TL_INLINE V fill_dead(V v, LaneOf<V>, Full<N>) {
  return v;
}
template <class V, int N>
TL_INLINE V fill_dead(V v, LaneOf<V> fill, Part<N> lanes) {
  using Number = SignedLike<LaneOf<V>>;
  return lane_numbers<Raw<Number, N>>() < Number(lanes.count) ? v : broadcast<V>(fill);
}

// The vectors from `first` to `last`, which are whole if every value of `Extent` is a multiple of N.
template <int N, class Extent, class Fn>
TL_INLINE void for_vectors_in(index first, index last, Fn&& fn) {
  index j = first;
  if constexpr (may_reach<Extent, N>) {
    TL_ROLLED for (; j + N <= last; j += N) fn(j, Full<N>{});
  }
  if constexpr (!is_multiple<Extent, N>) {
    if (j < last) fn(j, Part<N>{last - j});
  }
}

}  // namespace detail

template <class T, int N>
struct Vec {
  using Element = T;
  using Raw = detail::Raw<detail::Widened<T>, N>;
  Raw raw;
};

// Calls fn(j, lanes) for j = 0, N, 2N... below n.
template <int N, class Extent, class Fn>
TL_INLINE void for_vectors(Extent n, Fn&& fn) {
  detail::for_vectors_in<N, Extent>(0, n, fn);
}

}  // namespace tl
