#include "interpreter/failure.h"

#include "support/support.h"

namespace tilewright {

std::string suffix(const ir::Location& location) {
  return location.file.empty() ? "" : text(" (", location.file, ":", location.line, ")");
}

void throw_failure(const ir::Failure& failure, std::span<const int64_t> values) {
  const auto show = Match{[](const std::string& words) { return words; },
                          [&](int position) {
                            expect(position < length(values), "a failure lacks a value");
                            return text(values[position]);
                          }};
  const std::string message =
      join(failure.message, "", [&](const auto& part) { return std::visit(show, part); }) +
      suffix(failure.location);
  if (failure.is_index_error) throw IndexError(message);
  throw ValueError(message);
}

}  // namespace tilewright
