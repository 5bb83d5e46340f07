#pragma once

#include <string>

namespace tilewright {

// Whether C or C++ keeps this identifier for itself, or all generated C++ uses it.
bool is_reserved(const std::string& name);

}  // namespace tilewright
