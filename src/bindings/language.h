#pragma once

#include <nanobind/nanobind.h>

namespace tilewright::bindings {

// The public C++ builder and operations, as they are. tilewright.language gives them their Python manners.
void bind_language(nanobind::module_& m);

}  // namespace tilewright::bindings
