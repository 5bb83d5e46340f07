// The sizes of tilelib's register tiles that the compiler plans and prices by. Both include this file.
#pragma once

namespace tl::shapes {

// A tile of dot products.
inline constexpr int kDotRows = 4;
constexpr int dot_columns(int registers) { return registers >= 32 ? 4 : 3; }

// How many narrow rows a packed matmul widens at a time.
constexpr int widened_rows(int vector_bytes) { return 3 * vector_bytes / 4; }
inline constexpr int kMostWidenedRows = widened_rows(64);

}  // namespace tl::shapes
