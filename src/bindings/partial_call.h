// Python's PartialCall: the fast path of a kernel with bound arguments.
#pragma once

#include "bindings/errors.h"

namespace tilewright::bindings {

void bind_partial_call(nb::module_& m);

}  // namespace tilewright::bindings
