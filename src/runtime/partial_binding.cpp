#include "runtime/partial_binding.h"

#include "support/support.h"

namespace tilewright::runtime {

PartialBinding::PartialBinding(const Signature& signature, std::span<const Argument> arguments,
                               const std::vector<bool>& is_bound)
    : signature(signature), arguments_(arguments.begin(), arguments.end()) {
  const Binding whole(signature, arguments);
  slots.resize(whole.slots().size(), kUnbound);
  data.assign(whole.data().begin(), whole.data().end());
  floats_.reserve(arguments.size());  // in full, since `data` points into it
  const auto keep = [&](int slot) {
    if (slot >= 0) slots[slot] = whole.slots()[slot];
  };
  int position = 0;
  for (int i = 0; i < length(arguments); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (!is_bound[i]) {
      open.push_back({i, position});
    } else if (parameter.kind == Parameter::Kind::Integer) {
      keep(parameter.slot);
    } else if (parameter.kind == Parameter::Kind::Float) {
      data[position] = &floats_.emplace_back(*static_cast<const double*>(data[position]));
    } else {
      for (const Dimension& dim : parameter.dims) {
        keep(dim.size_slot);
        keep(dim.stride_slot);
      }
      (parameter.written ? written_ : read_).add(std::get<ArrayRef>(arguments[i]), i);
    }
    if (parameter.kind != Parameter::Kind::Integer) ++position;
  }
  read_.sort();
  written_.sort();
}

void PartialBinding::check_apart_from(const Parameter& parameter, const ArrayRef& array) const {
  written_.for_each_near(array, [&](int i) {
    check_apart(signature.parameters[i].name, std::get<ArrayRef>(arguments_[i]), parameter.name, array);
  });
  if (!parameter.written) return;
  read_.for_each_near(array, [&](int i) {
    check_apart(parameter.name, array, signature.parameters[i].name, std::get<ArrayRef>(arguments_[i]));
  });
}

}  // namespace tilewright::runtime
