// Traffic that is too large for the caches.
#pragma once

#include "load_store.h"

namespace tl {

// Starts to fetch a line into L2. The address need not be valid.
TL_INLINE void prefetch(const void* p) { __builtin_prefetch(p, 0, 2); }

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
