// Reductions along and across the lanes. NaN propagates, and nothing reduces to the identity.
#pragma once

#include "arithmetic.h"
#include "transpose.h"

namespace tl {

struct Sum {
  template <class T>
  static constexpr T identity = 0;
  template <class V, class Term>
  TL_INLINE static V combine(V a, Term b) {
    return add(a, b);
  }
};
struct Prod {
  template <class T>
  static constexpr T identity = 1;
  template <class V>
  TL_INLINE static V combine(V a, V b) {
    return mul(a, b);
  }
};
struct Max {
  template <class T>
  static constexpr T identity = detail::lowest<T>;
  template <class V>
  TL_INLINE static V combine(V a, V b) {
    return maximum(a, b);
  }
};
struct Min {
  template <class T>
  static constexpr T identity = detail::highest<T>;
  template <class V>
  TL_INLINE static V combine(V a, V b) {
    return minimum(a, b);
  }
};

namespace detail {

template <class Op, class T, int N>
TL_INLINE Vec<T, N> identity() {
  return splat(Op::template identity<T>, Full<N>{});
}

template <class Op, class T, int N, class Lanes>
TL_INLINE void accumulate(Vec<T, N>& total, Vec<T, N> v, Lanes lanes) {
  total = Op::combine(total, Vec<T, N>{fill_dead(v.raw, Op::template identity<T>, lanes)});
}

template <class Op, class T, int N, class Lanes>
TL_INLINE void accumulate(Vec<T, N>& total, Product<T, N> v, Lanes lanes) {
  total = add(total, Product<T, N>{{fill_dead(v.a.raw, 0, lanes)}, {fill_dead(v.b.raw, 0, lanes)}});
}

template <class T, int N>
TL_INLINE Vec<T, N> alone(Vec<T, N> v) {
  return v;
}
template <class T, int N>
TL_INLINE Vec<T, N> alone(Product<T, N> v) {
  return mul(v.a, v.b);
}

// Combines lanes that lie `Distance` apart, and leaves a's results and b's in alternate blocks.
template <class Op, int Distance, class T, int N>
TL_INLINE Vec<T, N> reduce_pair(Vec<T, N> a, Vec<T, N> b) {
  return Op::combine(Vec<T, N>{shuffle<upper_row<N, Distance>>(a.raw, b.raw)},
                     Vec<T, N>{shuffle<lower_row<N, Distance>>(a.raw, b.raw)});
}

// Reduces rows[0], rows[Distance], rows[2 Distance]... of N into one vector. At a distance of 1, its lane i
// is the reduction of rows[i], for three instructions a row.
template <class Op, int Distance, class T, int N>
TL_INLINE Vec<T, N> reduce_square(const Vec<T, N>* rows) {
  if constexpr (Distance == N) {
    return *rows;
  } else {
    return reduce_pair<Op, Distance>(reduce_square<Op, 2 * Distance>(rows),
                                     reduce_square<Op, 2 * Distance>(rows + Distance));
  }
}

// The reduction of one vector, in the order of `reduce_square` and so with the same bits.
template <class Op, int Distance = 1, class T, int N>
TL_INLINE Vec<T, N> reduce_lanes(Vec<T, N> v) {
  if constexpr (Distance < N) {
    v = reduce_lanes<Op, 2 * Distance>(v);
    v = reduce_pair<Op, Distance>(v, v);
  }
  return v;
}

template <class Op, class T, int N>
TL_OUTLINE void reduce_vectors(T* out, const Vec<T, N>* rows, index count) {
  index i = 0;
  // The rows need not have started from the identity, and a sum of -0 must still be +0.
  const auto start = identity<Op, T, N>();
  for (; i + N <= count; i += N)
    store(out + i, Op::combine(reduce_square<Op, 1>(rows + i), start), Full<N>{});
  for (; i < count; ++i) out[i] = Op::combine(reduce_lanes<Op>(rows[i]), start).raw[0];
}

// A pairwise sum of vectors that arrive one by one. Level l holds the sum of 2^l of them, if that bit of the
// count is set.
template <class V>
TL_INLINE void push_pairwise(V* levels, index& count, V v) {
  TL_ROLLED for (index bits = count++; bits & 1; bits >>= 1) v = add(v, *levels++);
  *levels = v;
}
template <class V>
TL_INLINE V finish_pairwise(const V* levels, index count, V v) {
  TL_ROLLED for (; count != 0; count &= count - 1) v = add(v, levels[__builtin_ctzll(count)]);
  return v;
}

// One row's items, reduced to one vector.
template <class Op, class T, int N, int Unroll, class Extent, class Fn>
TL_INLINE Vec<T, N> reduce_to_vector(index i, index repeats, Extent n, Fn& fn) {
  // As in NumPy, this many items are added in sequence, and those sums pairwise.
  constexpr int kRun = 16;
  constexpr bool kUnrolled = Unroll > 1 && may_reach<Extent, N * Unroll>;
  constexpr int kTotals = kUnrolled ? Unroll : 1;
  Vec<T, N> totals[kTotals];
  Vec<T, N> levels[64];
  index runs = 0;
  int steps = 0;
  TL_UNROLL for (int u = 0; u < kTotals; ++u) totals[u] = identity<Op, T, N>();
  const auto take_totals = [&]() TL_INLINE_LAMBDA {
    Vec<T, N> all = totals[0];
    TL_UNROLL for (int u = 1; u < kTotals; ++u) all = Op::combine(all, totals[u]);
    TL_UNROLL for (int u = 0; u < kTotals; ++u) totals[u] = identity<Op, T, N>();
    return all;
  };
  // Call this before each addition. If it comes after, Clang keeps the running sum on the stack.
  const auto count_step = [&]() TL_INLINE_LAMBDA {
    if constexpr (is<Op, Sum> && is_float<T>) {
      if (steps++ < kRun) return;
      steps = 1;
      push_pairwise(levels, runs, take_totals());
    }
  };
  TL_ROLLED for (index r = 0; r < repeats; ++r) {
    index first = 0;
    if constexpr (kUnrolled) {
      TL_ROLLED for (; first + N * Unroll <= n; first += N * Unroll) {
        count_step();
        TL_UNROLL for (int u = 0; u < Unroll; ++u) {
          totals[u] = Op::combine(totals[u], fn(i, r, first + u * N, Full<N>{}));
        }
      }
    }
    if constexpr (!kUnrolled || !is_multiple<Extent, N * Unroll>) {
      for_vectors_in<N, Extent>(first, n, [&](index j, auto lanes) TL_INLINE_LAMBDA {
        count_step();
        accumulate<Op>(totals[0], fn(i, r, j, lanes), lanes);
      });
    }
  }
  return finish_pairwise(levels, runs, take_totals());
}

// Combines rows [first, last) of `Vectors` vectors from column j on into `totals`. It takes `Rows` at a time,
// each into registers of its own, so that a short row does not wait for the one before.
template <class Op, int Vectors, int Rows, class T, int N, class Lanes, class Fn>
TL_INLINE void reduce_band(Vec<T, N>* totals, index first, index last, index j, Lanes lanes, Fn& fn) {
  Vec<T, N> sums[Rows][Vectors];
  TL_UNROLL for (int r = 0; r < Rows; ++r) {
    TL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = identity<Op, T, N>();
  }
  const auto take = [&](index row, Vec<T, N>* into) TL_INLINE_LAMBDA {
    const auto items = fn(row);
    TL_UNROLL for (int v = 0; v < Vectors; ++v) into[v] = Op::combine(into[v], items(j + v * N, lanes));
  };
  TL_ROLLED for (; first + Rows <= last; first += Rows) {
    TL_UNROLL for (int r = 0; r < Rows; ++r) take(first + r, sums[r]);
  }
  static_assert(Rows <= 2);
  if (Rows > 1 && first < last) take(first, sums[0]);
  TL_UNROLL for (int r = 0; r < Rows; ++r) {
    TL_UNROLL for (int v = 0; v < Vectors; ++v) totals[v] = Op::combine(totals[v], sums[r][v]);
  }
}

// How many whole vectors of a row to take at a time.
template <int N, int Most, class Extent>
constexpr int vectors_at_once() {
  if constexpr (is<Extent, index>) {
    return min(Most, 4);
  } else {
    const index whole = max(1, Extent{} / N);
    return int(whole / ceil_div(whole, Most));
  }
}

}  // namespace detail

// out[i] reduces fn(i, r, j, lanes) over r < repeats and j < n, with `Unroll` independent accumulators.
// A row's result has the same bits wherever the row stands.
template <class Op, int N, int Unroll, class T, class Extent, class Fn>
TL_INLINE void reduce_rows(T* out, index rows, index repeats, Extent n, Fn&& fn) {
  constexpr index kBatch = 32;
  Vec<T, N> partial[kBatch];
  for (index first = 0; first < rows; first += kBatch) {
    const index count = min(kBatch, rows - first);
    TL_ROLLED for (index i = 0; i < count; ++i) {
      partial[i] = detail::reduce_to_vector<Op, T, N, Unroll>(first + i, repeats, n, fn);
    }
    detail::reduce_vectors<Op>(out + first, partial, count);
  }
}

namespace detail {

// Bands of rows add up to blocks, and blocks to the result, which keeps the error of a long sum small.
inline constexpr index kBlockRows = 512;

template <class Op, int N, int Unroll, class T, class Extent, class Fn>
TL_INLINE void reduce_in_strips(T* out, index rows, Extent n, Fn&& fn) {
  // A band of rows is walked along a strip of columns, which the prefetchers see as a few long streams.
  constexpr int kVectors = vectors_at_once<N, Unroll, Extent>();
  constexpr index kBand = 8;
  constexpr index kStrip = 128 * N;
  Vec<T, N> block[kStrip / N];
  for (index left = 0; left < n; left += kStrip) {
    const index width = min(kStrip, n - left);
    index top = 0;
    do {
      const index bottom = min(rows, top + kBlockRows);
      TL_ROLLED for (index j = 0; j < width; j += N) block[j / N] = identity<Op, T, N>();
      for (index band = top; band < bottom; band += kBand) {
        const index end = min(bottom, band + kBand);
        index done = 0;
        if constexpr (kVectors > 1) {
          TL_ROLLED for (; done + kVectors * N <= width; done += kVectors * N) {
            reduce_band<Op, kVectors, 1>(block + done / N, band, end, left + done, Full<N>{}, fn);
          }
        }
        if constexpr (kVectors == 1 || !is_multiple<Extent, kVectors * N>) {
          for_vectors_in<N, Extent>(done, width, [&](index j, auto lanes) TL_INLINE_LAMBDA {
            reduce_band<Op, 1, 1>(block + j / N, band, end, left + j, lanes, fn);
          });
        }
      }
      for_vectors_in<N, Extent>(0, width, [&](index j, auto lanes) TL_INLINE_LAMBDA {
        T* p = out + left + j;
        store(p, top == 0 ? block[j / N] : Op::combine(load(p, lanes), block[j / N]), lanes);
      });
      top += kBlockRows;
    } while (top < rows);
  }
}

// All the rows of a few vectors of columns, whose totals stay in registers.
template <class Op, int Vectors, int Unroll, class T, class Count, class Lanes, class Fn>
TL_INLINE void reduce_in_registers(T* out, Count rows, index j, Lanes lanes, Fn& fn) {
  constexpr int N = Lanes::width;
  constexpr index kBand = 128;
  constexpr int kRows = 2 * Vectors <= Unroll ? 2 : 1;
  index top = 0;
  do {
    const index bottom = min(rows, top + kBlockRows);
    Vec<T, N> block[Vectors];
    TL_UNROLL for (int v = 0; v < Vectors; ++v) block[v] = identity<Op, T, N>();
    for (index band = top; band < bottom; band += kBand) {
      reduce_band<Op, Vectors, kRows>(block, band, min(bottom, band + kBand), j, lanes, fn);
    }
    TL_UNROLL for (int v = 0; v < Vectors; ++v) {
      T* p = out + j + v * N;
      store(p, top == 0 ? block[v] : Op::combine(load(p, lanes), block[v]), lanes);
    }
    top += kBlockRows;
  } while (top < rows);
}

}  // namespace detail

// out[j] reduces fn(r)(j, lanes) over r < rows, with up to `Unroll` independent accumulators.
template <class Op, int N, int Unroll, class T, class Count, class Extent, class Fn>
TL_INLINE void reduce_columns(T* out, Count rows, Extent n, Fn&& fn) {
  using namespace detail;
  constexpr int kVectors = vectors_at_once<N, Unroll, Extent>();
  constexpr bool kIsSmall = !may_reach<Count, 65> && !may_reach<Extent, 1025>;  // as a window is
  if constexpr (kIsSmall || !may_reach<Extent, kVectors * N + 1>) {
    index done = 0;
    if constexpr (kVectors > 1) {
      TL_ROLLED for (; done + kVectors * N <= n; done += kVectors * N) {
        reduce_in_registers<Op, kVectors, Unroll>(out, rows, done, Full<N>{}, fn);
      }
    }
    if constexpr (kVectors == 1 || !is_multiple<Extent, kVectors * N>) {
      for_vectors_in<N, Extent>(done, n, [&](index j, auto lanes) TL_INLINE_LAMBDA {
        reduce_in_registers<Op, 1, Unroll>(out, rows, j, lanes, fn);
      });
    }
  } else {
    reduce_in_strips<Op, N, Unroll>(out, rows, n, fn);
  }
}

}  // namespace tl
