#include "tilewright/array.h"

#include <functional>
#include <numeric>

#include "runtime/binding.h"
#include "runtime/memory.h"
#include "support/support.h"

namespace tilewright {

Array::Array(DType dtype, const Extents& shape) : dtype_(dtype), shape_(shape), data_(nullptr, {0}) {
  runtime::ElementCount count;
  if (!std::ranges::all_of(shape, [&](int64_t size) { return count.multiply(size); })) {
    throw ValueError(text("an array cannot have shape (", join(shape), "): no size may be negative, and ",
                          runtime::kElementLimit));
  }
  const size_t bytes = size() * item_size(dtype);
  data_ = {runtime::allocate(bytes), {bytes}};
}

int64_t Array::size() const {
  return std::reduce(shape_.begin(), shape_.end(), int64_t{1}, std::multiplies{});
}

void Array::Release::operator()(void* data) const { runtime::release(data, bytes); }

}  // namespace tilewright
