#pragma once

#include <functional>

namespace tilewright::passes {

// Runs both, the second on another thread if the process may use one. If the first throws, the second is
// interrupted.
void side_by_side(const std::function<void()>& first, const std::function<void()>& second);

}  // namespace tilewright::passes
