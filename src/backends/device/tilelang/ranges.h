// Accelerators count in 32 bits where they can. A launcher refuses sizes over kLargestSize, and from that
// follows which indices need more.
#pragma once

#include "ir/function.h"

namespace tilewright::tilelang {

inline constexpr int64_t kLargestSize = int64_t{1} << 30;  // as in library/launcher.py

class Ranges {
 public:
  explicit Ranges(const ir::Function& function);

  // `index`, simplified by what is known of its symbols.
  [[nodiscard]] Index operator()(const Index& index) const { return known_(index); }
  // Whether its value fits in an int32; and whether every step on the way does.
  [[nodiscard]] bool fits(const Index& index) const;
  [[nodiscard]] bool fits_throughout(const Index& index) const;

 private:
  void limit(const Index& symbol, ir::Interval range);

  ir::Substitution known_;
};

}  // namespace tilewright::tilelang
