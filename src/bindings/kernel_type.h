#pragma once

#include <nanobind/nanobind.h>

namespace tilewright::bindings {

// What `tw.jit` returns: a Dispatcher that Python calls by vectorcall.
class Dispatcher;

// Throws TypeError unless it is a Kernel.
Dispatcher& dispatcher_of(nanobind::handle kernel);

void bind_kernel_type(nanobind::module_& m);

}  // namespace tilewright::bindings
