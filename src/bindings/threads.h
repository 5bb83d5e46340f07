#pragma once

#include <nanobind/nanobind.h>

namespace tilewright::bindings {

void bind_threads(nanobind::module_& m);

}  // namespace tilewright::bindings
