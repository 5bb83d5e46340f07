// The plain data behind explanations, as Python classes.
#pragma once

#include "bindings/errors.h"

namespace tilewright::bindings {

void bind_plan(nb::module_& m);

}  // namespace tilewright::bindings
