#include "ir/scalar.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/support.h"

namespace tilewright {
namespace {

bool is_signed(DType dtype) { return traits(dtype).kind == DTypeKind::Signed; }

// The 8- and 16-bit floats.
class SmallFloat {
 public:
  explicit SmallFloat(DType dtype)
      : mantissa_bits_(traits(dtype).mantissa_bits),
        sign_(uint64_t{1} << (8 * item_size(dtype) - 1)),
        bias_((1 << (traits(dtype).exponent_bits - 1)) - 1),
        has_infinity_(traits(dtype).has_infinity),
        top_(has_infinity_ ? sign_ - (uint64_t{1} << mantissa_bits_) : sign_ - 2) {}

  [[nodiscard]] uint64_t encode(double value) const {
    const uint64_t sign = std::signbit(value) ? sign_ : 0;
    if (std::isnan(value))
      return sign | (has_infinity_ ? top_ | uint64_t{1} << (mantissa_bits_ - 1) : top_ + 1);
    if (std::isinf(value)) return sign | top_;
    const int exponent = value == 0 ? 1 - bias_ : std::max(std::ilogb(value), 1 - bias_);
    // The significand's leading one, if there is one, carries into the exponent field.
    const auto significand =
        static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), mantissa_bits_ - exponent)));
    return sign |
           std::min(top_, (static_cast<uint64_t>(exponent + bias_ - 1) << mantissa_bits_) + significand);
  }

  [[nodiscard]] double decode(uint64_t bits) const {
    const uint64_t magnitude = bits & (sign_ - 1);
    const double sign = (bits & sign_) != 0 ? -1 : 1;
    if (magnitude > top_) return std::copysign(std::numeric_limits<double>::quiet_NaN(), sign);
    if (magnitude == top_ && has_infinity_) return sign * std::numeric_limits<double>::infinity();
    const uint64_t field = std::max<uint64_t>(magnitude >> mantissa_bits_, 1);
    const auto significand = static_cast<double>(magnitude - ((field - 1) << mantissa_bits_));
    return sign * std::ldexp(significand, static_cast<int>(field) - bias_ - mantissa_bits_);
  }

 private:
  int mantissa_bits_;
  uint64_t sign_;
  int bias_;
  bool has_infinity_;
  uint64_t top_;  // infinity, or else the greatest number
};

// A float that is only an exponent: the powers of two from 2^-127 to 2^127, and NaN.
bool is_exponent(DType dtype) { return ir::is_float(dtype) && traits(dtype).mantissa_bits == 0; }
constexpr int kExponentBias = 127;
constexpr uint64_t kExponentNan = 255;

// To the nearest, with halves up. It saturates at both ends.
uint64_t encode_exponent(double value) {
  if (std::isnan(value)) return kExponentNan;
  value = std::clamp(value, 0x1p-127, 0x1p127);
  const int exponent = std::ilogb(value);
  return exponent + kExponentBias + (std::ldexp(value, -exponent) >= 1.5 ? 1 : 0);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name(dtype); }

namespace ir {

Scalar from_double(DType dtype, double value) {
  if (dtype == DType::Float64) return {dtype, std::bit_cast<uint64_t>(value)};
  if (dtype == DType::Float32) return {dtype, std::bit_cast<uint32_t>(static_cast<float>(value))};
  if (is_exponent(dtype)) return {dtype, encode_exponent(value)};
  if (is_storage(dtype)) return {dtype, SmallFloat(dtype).encode(value)};
  if (dtype == DType::Bool) return {dtype, value != 0 ? 1U : 0U};
  if (std::isnan(value)) return {dtype, 0};
  if (value <= to_double(lowest(dtype))) return lowest(dtype);
  if (value >= to_double(highest(dtype))) return highest(dtype);
  return from_integer(dtype, static_cast<int64_t>(value));
}

Scalar from_integer(DType dtype, int64_t value) {
  if (dtype == DType::Float64 || dtype == DType::Bool) return from_double(dtype, static_cast<double>(value));
  if (is_float(dtype)) return from_double(dtype, static_cast<float>(value));  // rounds once
  return {dtype, static_cast<uint64_t>(value) & (~uint64_t{0} >> (64 - 8 * item_size(dtype)))};
}

double to_double(Scalar value) {
  switch (value.dtype) {
    case DType::Float64: return std::bit_cast<double>(value.bits);
    case DType::Float32: return std::bit_cast<float>(static_cast<uint32_t>(value.bits));
    case DType::BFloat16: return std::bit_cast<float>(static_cast<uint32_t>(value.bits << 16));
    default:
      if (is_exponent(value.dtype)) {
        return value.bits == kExponentNan ? std::numeric_limits<double>::quiet_NaN()
                                          : std::ldexp(1.0, static_cast<int>(value.bits) - kExponentBias);
      }
      return is_float(value.dtype) ? SmallFloat(value.dtype).decode(value.bits)
                                   : static_cast<double>(to_integer(value));
  }
}

int64_t to_integer(Scalar value) {
  if (value.dtype == DType::Bool) return value.bits != 0 ? 1 : 0;
  const int unused = is_signed(value.dtype) ? 64 - 8 * item_size(value.dtype) : 0;
  return static_cast<int64_t>(value.bits << unused) >> unused;
}

Scalar convert(Scalar value, DType dtype) {
  if (value.dtype == dtype) return value;
  return is_float(value.dtype) ? from_double(dtype, to_double(value))
                               : from_integer(dtype, to_integer(value));
}

Scalar highest(DType dtype) {
  if (is_float(dtype)) return from_double(dtype, std::numeric_limits<double>::infinity());
  if (!is_signed(dtype)) return from_integer(dtype, -1);
  return {dtype, from_integer(dtype, -1).bits >> 1};
}

Scalar lowest(DType dtype) {
  if (is_float(dtype)) return from_double(dtype, -std::numeric_limits<double>::infinity());
  return {dtype, is_signed(dtype) ? highest(dtype).bits + 1 : 0};
}

static_assert(std::endian::native == std::endian::little);

Scalar load_scalar(DType dtype, const void* address) {
  Scalar value{dtype, 0};
  std::memcpy(&value.bits, address, item_size(dtype));
  return dtype == DType::Bool ? from_integer(dtype, to_integer(value)) : value;
}

void store_scalar(Scalar value, void* address) { std::memcpy(address, &value.bits, item_size(value.dtype)); }

std::string to_string(Scalar value) {
  if (value.dtype == DType::Bool) return value.bits != 0 ? "true" : "false";
  if (!is_float(value.dtype)) return std::to_string(to_integer(value));
  const double number = to_double(value);
  if (std::isnan(number)) return text("nan(0x", std::hex, value.bits, ")");
  std::array<char, 32> digits{};
  char* const first = digits.data();
  return {first, value.dtype == DType::Float64
                     ? std::to_chars(first, first + digits.size(), number).ptr
                     : std::to_chars(first, first + digits.size(), static_cast<float>(number)).ptr};
}

}  // namespace ir
}  // namespace tilewright
