// Shows a reader the operands of the instructions that Python runs on this thread. It is a trace function,
// which passes its events on to that of a debugger or a coverage tool.
#pragma once

#include "bindings/errors.h"

namespace tilewright::bindings {

void bind_watch(nb::module_& m);

}  // namespace tilewright::bindings
