// Reads a buffer once, on every worker, and may add 1 to each word in place. data: the buffer, of 64-bit
// words, and one word per task to receive the sum of what it read. integers: the tasks; the bytes of each, a
// multiple of 4096; whether to update; and whether to read one stream, with prefetches.
#include "tilelib/abi.h"

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 8;
#elif defined(__AVX2__)
constexpr int kLanes = 4;
#else
constexpr int kLanes = 2;
#endif

// Some processors are fastest with several streams, and others with one that is prefetched this far ahead.
constexpr tl::index kLead = 4096;

using Word = __UINT64_TYPE__;
using Vector [[gnu::vector_size(8 * kLanes)]] = Word;

struct Buffer {
  char* bytes;
  Word* sums;
  tl::index task_bytes;
};

template <bool kUpdate, int kStreams>
bool sweep(const void* closure, tl::Runtime* /*runtime*/, tl::index task, char* /*scratch*/) {
  const Buffer& buffer = *static_cast<const Buffer*>(closure);
  char* start = buffer.bytes + task * buffer.task_bytes;
  const tl::index stream_bytes = buffer.task_bytes / kStreams;
  Vector sum = {};
  for (tl::index at = 0; at < stream_bytes; at += sizeof(Vector)) {
    if constexpr (kStreams == 1) __builtin_prefetch(start + at + kLead);
#pragma GCC unroll 8
    for (int stream = 0; stream < kStreams; ++stream) {
      Vector words;
      __builtin_memcpy(&words, start + stream * stream_bytes + at, sizeof words);
      sum += words;
      if constexpr (kUpdate) {
        words += 1;
        __builtin_memcpy(start + stream * stream_bytes + at, &words, sizeof words);
      }
    }
  }
  Word total = 0;
  for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  buffer.sums[task] = total;
  return true;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] bool tilewright_kernel(tl::Runtime* runtime, void* const* data,
                                                                 const tl::index* integers) {
  const Buffer buffer{static_cast<char*>(data[0]), static_cast<Word*>(data[1]), integers[1]};
  constexpr tl::Task kTasks[2][2] = {{sweep<false, 4>, sweep<false, 1>}, {sweep<true, 4>, sweep<true, 1>}};
  const tl::Launch launch{.task = kTasks[integers[2]][integers[3]],
                          .closure = &buffer,
                          .count = integers[0],
                          .cycles = static_cast<double>(integers[0] * integers[1])};
  return runtime->run(runtime, &launch, 1);
}
