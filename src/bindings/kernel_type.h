#pragma once

#include <nanobind/nanobind.h>

namespace tilewright::bindings {

// What `tw.jit` returns: a Dispatcher that Python calls by vectorcall.
void bind_kernel_type(nanobind::module_& m);

}  // namespace tilewright::bindings
