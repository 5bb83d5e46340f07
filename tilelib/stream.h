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
    // One more for each row, which may start in the middle of a line.
    lines_ = rows * ((bytes_ + detail::kCacheLine - 1) / detail::kCacheLine + 1);
  }

  TL_INLINE void advance(index done) {
    TL_ROLLED for (credit_ += done * lines_; credit_ >= work_; credit_ -= work_) {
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
  RowAt row_at_;
  index rows_;
  index bytes_;
  index work_;
  index lines_;
  index credit_ = 0;
  index row_ = 0;
  u64 next_ = 0;
  u64 end_ = 0;
};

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
