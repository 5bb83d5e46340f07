#include "runtime/exported.h"

#include <cstdio>

#include "runtime/export_errors.h"
#include "support/dtype_table.h"
#include "support/support.h"

namespace tilewright::runtime {
namespace {

thread_local std::array<char, 1024> message{};

DType element_type(std::string_view name, DLDataType type) {
  for (const DTypeTraits& row : kDTypes) {
    if (type.code == row.dlpack_code && type.bits == 8 * row.bytes && type.lanes == 1) return row.dtype;
  }
  throw TypeError(text(name, ": no kernel takes DLPack's type ", +type.code, " of ", +type.bits, " bits and ",
                       type.lanes, " lanes"));
}

ArrayRef view(std::string_view name, const DLTensor* tensor) {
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

// Reads the tensors of one call, which must all be on one device.
class Reader {
 public:
  explicit Reader(int device_type) : device_type_(device_type) {}

  ArrayRef read(std::string_view name, const DLTensor* tensor) {
    if (tensor == nullptr) throw TypeError(text(name, ": it is null"));
    const bool on_cpu = device_type_ == kDLCPU;
    if (static_cast<int>(tensor->device.device_type) != device_type_)
      throw TypeError(text(name, ": it is not on ", on_cpu ? "the CPU" : "a CUDA device"));
    const ArrayRef array = view(name, tensor);
    if (on_cpu) return array;
    const int own = tensor->device.device_id;
    if (device && own != *device)
      throw ValueError(text(name, ": it is on GPU ", own, ", and an earlier tensor is on GPU ", *device));
    device = own;
    check_dense(name, array);
    return array;
  }

  std::vector<Argument> read(const Signature& signature, std::initializer_list<CArgument> arguments) {
    std::vector<Argument> all;
    all.reserve(arguments.size());
    for (const CArgument& argument : arguments) {
      const std::string& name = signature.parameters[all.size()].name;
      all.push_back(std::visit(Match{[&](const DLTensor* tensor) { return Argument(read(name, tensor)); },
                                     [](auto number) { return Argument(number); }},
                               argument));
    }
    return all;
  }

  std::optional<int> device;

 private:
  static void check_dense(std::string_view name, const ArrayRef& array) {
    constexpr uintptr_t kAlignment = 16;  // a thread's widest access
    ElementCount count;
    for (size_t axis = array.shape.size(); axis-- > 0 && !contains(array.shape, 0);) {
      if (!array.strides.empty() && array.shape[axis] > 1 && array.strides[axis] != count.product)
        throw ValueError(text(name, ": on a GPU it must be row-major, with no gaps; pass a copy"));
      if (!count.multiply(array.shape[axis])) return;  // Binding says why
    }
    if (!contains(array.shape, 0) && reinterpret_cast<uintptr_t>(array.data) % kAlignment != 0)
      throw ValueError(text(name, ": on a GPU it must be aligned to ", kAlignment, " bytes; pass a copy"));
  }

  int device_type_;
};

}  // namespace

int status_of(const std::function<void()>& body) {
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
  } catch (const DeviceError& error) {
    return report(TW_DEVICE_ERROR, error);
  } catch (const std::bad_alloc& error) {
    return report(TW_OUT_OF_MEMORY, error);
  } catch (const std::exception& error) {
    return report(TW_INTERNAL_ERROR, error);
  }
}

int Exported::call(std::initializer_list<CArgument> arguments, std::initializer_list<const DLTensor*> outputs,
                   const Run& run) const {
  return status_of([&] {
    Reader reader(device_type);
    std::vector<Argument> given = reader.read(signature, arguments);
    Binding binding(signature, given);
    const std::vector<Extents> shapes = shapes_of(binding.slots());
    for (int r = 0; r < length(results); ++r) {
      const ArrayRef output = reader.read(results[r].name, outputs.begin()[r]);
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
    if (const auto failure = run(binding, reader.device)) raise(*failure);
  });
}

int Exported::find_shapes(std::initializer_list<CArgument> arguments,
                          std::initializer_list<int64_t*> shapes) const {
  return status_of([&] {
    const Binding binding(signature, Reader(device_type).read(signature, arguments));
    const std::vector<Extents> found = shapes_of(binding.slots());
    for (size_t r = 0; r < found.size(); ++r) {
      if (int64_t* shape = shapes.begin()[r]) std::ranges::copy(found[r], shape);
    }
  });
}

const char* last_error() { return message.data(); }

void check_elements(std::initializer_list<int64_t> shape, std::string_view where) {
  ElementCount count;
  if (!std::ranges::all_of(shape, [&](int64_t size) { return count.multiply(size); }))
    refuse_elements(shape, where);
}

}  // namespace tilewright::runtime
