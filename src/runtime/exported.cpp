#include "runtime/exported.h"

#include <cstdio>

#include "runtime/processor.h"
#include "support/dtype_table.h"
#include "support/support.h"
#include "tilewright/threads.h"

namespace tilewright::runtime {
namespace {

struct UnsupportedProcessor : Error {
  using Error::Error;
};

thread_local std::array<char, 1024> message{};

template <class Body>
int status_of(const Body& body) {
  const auto report = [](int status, const std::exception& error) {
    std::snprintf(message.data(), message.size(), "%s", error.what());
    return status;
  };
  try {
    body();
    return TW_OK;
  } catch (const TypeError& error) {
    return report(TW_TYPE_ERROR, error);
  } catch (const ValueError& error) {
    return report(TW_VALUE_ERROR, error);
  } catch (const IndexError& error) {
    return report(TW_INDEX_ERROR, error);
  } catch (const UnsupportedProcessor& error) {
    return report(TW_UNSUPPORTED_CPU, error);
  } catch (const std::bad_alloc& error) {
    return report(TW_OUT_OF_MEMORY, error);
  } catch (const std::exception& error) {
    return report(TW_INTERNAL_ERROR, error);
  }
}

DType element_type(std::string_view name, DLDataType type) {
  for (const DTypeTraits& row : kDTypes) {
    if (type.code == row.dlpack_code && type.bits == 8 * row.bytes && type.lanes == 1) return row.dtype;
  }
  throw TypeError(text(name, ": no kernel takes DLPack's type ", +type.code, " of ", +type.bits, " bits and ",
                       type.lanes, " lanes"));
}

ArrayRef view(std::string_view name, const DLTensor* tensor) {
  if (tensor == nullptr) throw TypeError(text(name, ": it is null"));
  if (tensor->device.device_type != kDLCPU) throw TypeError(text(name, ": it is not on the CPU"));
  if (tensor->ndim < 0 || tensor->ndim > Extents::kCapacity)
    throw ValueError(text(name, ": it has ", tensor->ndim, " axes; the limit is ", Extents::kCapacity));
  if (tensor->ndim > 0 && tensor->shape == nullptr) throw ValueError(text(name, ": its shape is null"));
  const auto rank = static_cast<size_t>(tensor->ndim);
  return {.data = tensor->data == nullptr ? nullptr
                                          : static_cast<const char*>(tensor->data) + tensor->byte_offset,
          .dtype = element_type(name, tensor->dtype),
          .shape = std::span<const int64_t>(tensor->shape, rank),
          .strides = std::span<const int64_t>(tensor->strides, tensor->strides == nullptr ? 0 : rank),
          .writable = true};
}

std::vector<Argument> views(const Signature& signature, std::initializer_list<CArgument> arguments) {
  std::vector<Argument> all;
  all.reserve(arguments.size());
  for (const CArgument& argument : arguments) {
    const std::string& name = signature.parameters[all.size()].name;
    all.push_back(std::visit(Match{[&](const DLTensor* tensor) { return Argument(view(name, tensor)); },
                                   [](auto number) { return Argument(number); }},
                             argument));
  }
  return all;
}

tl::Entry choose(std::span<const Variant> variants, const Binding& binding) {
  for (const Variant& variant : variants) {
    if (can_run(variant.target) && binding.is_within(variant.sizes)) return variant.entry;
  }
  throw UnsupportedProcessor(text("this processor cannot run the target ", variants.back().target,
                                  "; export the kernel for a lower one too"));
}

}  // namespace

int Exported::call(std::initializer_list<CArgument> arguments,
                   std::initializer_list<const DLTensor*> outputs) const {
  return status_of([&] {
    std::vector<Argument> given = views(signature, arguments);
    Binding binding(signature, given);
    const std::vector<Extents> shapes = shapes_of(binding.slots());
    for (int r = 0; r < length(results); ++r) {
      const ArrayRef output = view(results[r].name, outputs.begin()[r]);
      check_result(results[r].name, output, results[r].dtype, shapes[r]);
      for (size_t i = 0; i < given.size(); ++i) {
        const std::string& name =
            i < arguments.size() ? signature.parameters[i].name : results[i - arguments.size()].name;
        if (const auto* other = std::get_if<ArrayRef>(&given[i]))
          check_apart(results[r].name, output, name, *other);
      }
      given.emplace_back(output);
      binding.set_result(r, const_cast<void*>(output.data));
    }
    if (const auto failure =
            runtime::call(choose(variants, binding), binding.data().data(), binding.integers().data()))
      raise(*failure);
  });
}

int Exported::find_shapes(std::initializer_list<CArgument> arguments,
                          std::initializer_list<int64_t*> shapes) const {
  return status_of([&] {
    const Binding binding(signature, views(signature, arguments));
    const std::vector<Extents> found = shapes_of(binding.slots());
    for (size_t r = 0; r < found.size(); ++r) {
      if (int64_t* shape = shapes.begin()[r]) std::ranges::copy(found[r], shape);
    }
  });
}

int set_threads(int count) {
  return status_of([&] { set_num_threads(count); });
}

const char* last_error() { return message.data(); }

void check_elements(std::initializer_list<int64_t> shape, std::string_view where) {
  ElementCount count;
  if (!std::ranges::all_of(shape, [&](int64_t size) { return count.multiply(size); }))
    refuse_elements(shape, where);
}

}  // namespace tilewright::runtime
