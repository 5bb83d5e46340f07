// The sizes of tilelib's register tiles that the compiler plans and prices by. Both include this file.
#pragma once

namespace tl::shapes {

inline constexpr int kWidestVector = 64;  // bytes

inline constexpr int kLongSort = 1 << 16;  // the fewest items that workers may sort together

// A tile of dot products.
inline constexpr int kDotRows = 4;
constexpr int dot_columns(int registers) { return registers >= 32 ? 4 : 3; }

// A pass over scaled rows adds this many of them to this many sums.
inline constexpr int kScaledRows = 8;
inline constexpr int kScaledSums = 4;

// From `fewest_packed` columns up to kPackedColumns, a matmul is faster than dot products.
inline constexpr int kPackedColumns = 16;
constexpr int fewest_packed(int vector_bytes) { return vector_bytes == kWidestVector ? 9 : 12; }

// How many narrow rows a packed matmul widens at a time.
constexpr int widened_rows(int vector_bytes) { return 3 * vector_bytes / 4; }
inline constexpr int kMostWidenedRows = widened_rows(kWidestVector);

// A product with decoded weights works through the depth in chunks: whole periods, and 16 blocks or more.
constexpr int decoded_chunk(int period) {
  int depth = period;
  while (depth % 512 != 0) depth += period;
  return depth;
}
inline constexpr int kChunksOfOneRow = 2;
inline constexpr int kDecodedVectors = 2;  // of weights' rows at a time
constexpr int decoded_rows(int registers) { return registers >= 32 ? 6 : 4; }
inline constexpr int kFewFloatRows = 8;
// What it keeps in its working space: addresses past each list's last, and bytes for an item of a row.
inline constexpr int kSpareRows = 64;
inline constexpr int kDecodedItemBytes = 4;

}  // namespace tl::shapes
