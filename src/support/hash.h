#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tilewright {

// 128-bit FNV-1a over a sequence of fields. It guards against accidents, not attacks: those are kept out by
// the permissions of the cache.
class Hash {
 public:
  static constexpr size_t kDigits = 32;

  Hash& add(int64_t number) {
    for (int shift = 0; shift < 64; shift += 8) mix(static_cast<unsigned char>(number >> shift));
    return *this;
  }

  // With its length, so that ("ab", "c") and ("a", "bc") differ.
  Hash& add(std::string_view text) {
    for (char byte : text) mix(byte);
    return add(static_cast<int64_t>(text.size()));
  }

  std::string hex() const {
    std::string digits;
    for (int shift = 124; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(state_ >> shift) & 15];
    return digits;
  }

 private:
  void mix(unsigned char byte) { state_ = (state_ ^ byte) * ((__uint128_t{1} << 88) + 0x13b); }

  __uint128_t state_ = (__uint128_t{0x6c62272e07bb0142} << 64) | 0x62b821756295c58d;
};

}  // namespace tilewright
