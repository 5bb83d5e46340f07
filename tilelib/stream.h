// Traffic that is too large for the caches.
#pragma once

#include "load_store.h"

namespace tl {

// Starts to fetch a line into L2. The address need not be valid.
TL_INLINE void prefetch(const void* p) { __builtin_prefetch(p, 0, 2); }

// Prefetches `rows` rows of `length` elements, a few lines at a time, while `work` of something else is done.
template <class RowAt>
class Fetcher {
 public:
  TL_INLINE Fetcher(index rows, index length, index work, RowAt row_at)
      : row_at_(row_at), rows_(rows), bytes_(length * sizeof(*row_at(0))), work_(work) {
    // A step is a short row, or a line. One more line for each row, which may start in the middle of a line.
    steps_ = is_short() ? rows : rows * ((bytes_ + detail::kCacheLine - 1) / detail::kCacheLine + 1);
  }

  TL_INLINE void advance(index done) {
    TL_ROLLED for (credit_ += done * steps_; credit_ >= work_; credit_ -= work_) {
      if (is_short()) {
        if (row_ >= rows_) return;
        const char* start = reinterpret_cast<const char*>(row_at_(row_++));
        for (index at = 0; at < bytes_; at += detail::kCacheLine) prefetch(start + at);
        prefetch(start + bytes_ - 1);
        continue;
      }
      if (next_ >= end_) {
        if (row_ >= rows_) return;
        const u64 start = reinterpret_cast<u64>(row_at_(row_++));
        next_ = start & -detail::kCacheLine;
        end_ = start + bytes_;
      }
      prefetch(reinterpret_cast<const void*>(next_));  // NOLINT(performance-no-int-to-ptr)
      next_ += detail::kCacheLine;
    }
  }

 private:
  [[nodiscard]] TL_INLINE bool is_short() const { return bytes_ <= 4 * detail::kCacheLine; }

  RowAt row_at_;
  index rows_;
  index bytes_;
  index work_;
  index steps_;
  index credit_ = 0;
  index row_ = 0;
  u64 next_ = 0;
  u64 end_ = 0;
};

// Numbers the rows at(i, j, ...) as one run, where j < Inner.
template <index Inner, class At>
TL_INLINE auto stacked(At at) {
  return [at](index row, auto... rest)
             TL_INLINE_LAMBDA { return at(index(u64(row) / Inner), index(u64(row) % Inner), rest...); };
}

template <class... Fetchers>
TL_INLINE void advance([[maybe_unused]] index done, Fetchers&... fetchers) {
  (fetchers.advance(done), ...);
}

// As `store`. If `far`, it may go straight to memory, which saves reading each line before it is overwritten;
// other threads see it only after `finish_streams`.
template <class T, int N, class Lanes>
TL_INLINE void stream(T* p, Vec<T, N> v, Lanes lanes, [[maybe_unused]] bool far) {
#if defined(__AVX2__)
  if constexpr (detail::is<Lanes, Full<N>> && N * sizeof(T) >= 16) {
    if (far && reinterpret_cast<u64>(p) % (N * sizeof(T)) == 0) {
      const auto narrow = detail::cast<detail::Stored<T>>(detail::to_stored(v));
      asm("vmovntdq %1, %0" : "=m"(*reinterpret_cast<char (*)[sizeof narrow]>(p)) : "v"(narrow));
      return;
    }
  }
#endif
  store(p, v, lanes);
}

TL_INLINE void finish_streams([[maybe_unused]] bool far) {
#if defined(__AVX2__)
  if (far) asm volatile("sfence" ::: "memory");
#endif
}

}  // namespace tl
