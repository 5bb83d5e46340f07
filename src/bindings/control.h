// Loops, branches and assertions, for tilewright.language.control.
#pragma once

#include <nanobind/nanobind.h>

namespace tilewright::bindings {

void bind_control(nanobind::module_& m);

}  // namespace tilewright::bindings
