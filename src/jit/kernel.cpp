#include "tilewright/kernel.h"

#include <functional>
#include <numeric>

#include "ir/support.h"
#include "jit/call.h"
#include "runtime/memory.h"

namespace tilewright {
namespace {

std::vector<Array> allocate_results(jit::Call& call) {
  std::vector<Array> results;
  results.reserve(call.result_count());
  for (int i = 0; i < call.result_count(); ++i) {
    call.set_result(i, results.emplace_back(call.result_dtype(i), call.result_shape(i)).data());
  }
  return results;
}

}  // namespace

Extents::Extents(std::span<const int64_t> values) {
  for (const int64_t value : values) push_back(value);
}

void Extents::refuse() { throw ValueError(text("a tensor may have at most ", ir::kMaxRank, " axes")); }

Array::Array(DType dtype, const Extents& shape) : dtype_(dtype), shape_(shape), data_(nullptr, {0}) {
  jit::ElementCount count;
  if (!std::ranges::all_of(shape, [&](int64_t size) { return count.multiply(size); })) {
    throw ValueError(text("an array cannot have shape (", join(shape), "): no size may be negative, and ",
                          jit::kElementLimit));
  }
  const size_t bytes = size() * item_size(dtype);
  data_ = {runtime::allocate(bytes), {bytes}};
}

int64_t Array::size() const {
  return std::reduce(shape_.begin(), shape_.end(), int64_t{1}, std::multiplies{});
}

void Array::Release::operator()(void* data) const { runtime::release(data, bytes); }

std::vector<Array> Kernel::operator()(const std::vector<Argument>& arguments) const {
  jit::Call call(*program_, arguments);
  std::vector<Array> results = allocate_results(call);
  call.run();
  return results;
}

std::vector<Array> Kernel::interpret(const std::vector<Argument>& arguments) const {
  jit::Call call(*program_, arguments);
  std::vector<Array> results = allocate_results(call);
  call.interpret();
  return results;
}

void Kernel::compile() const { static_cast<void>(program_->entry()); }

std::string Kernel::source() const { return program_->source(); }

}  // namespace tilewright
