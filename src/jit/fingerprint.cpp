#include "jit/fingerprint.h"

#include "ir/effects.h"
#include "ir/print.h"
#include "support/hash.h"

namespace tilewright::jit {

using namespace ir;

// Guards against overflow are no part of any schedule, and version 1 of the record does not hash them.
std::string fingerprint(Function function) {
  std::vector<int> numbers;  // of the failures, without those
  numbers.reserve(function.failures.size());
  int next = 0;
  for (const Failure& failure : function.failures) numbers.push_back(failure.is_overflow ? -1 : next++);
  std::erase_if(function.requirements, [](const Requirement& x) { return x.is_overflow; });
  for_each_region(function.body, [&](Region& region) {
    for (Op& op : region.ops) {
      if (auto* check = std::get_if<Check>(&op.kind)) check->failure = numbers[check->failure];
      if (auto* check = std::get_if<Validate>(&op.kind)) check->failure = numbers[check->failure];
    }
    std::erase_if(region.ops, [](const Op& op) { return op.is<Check>() && op.as<Check>()->failure < 0; });
  });
  return Hash().add(print(function).text).hex();
}

}  // namespace tilewright::jit
