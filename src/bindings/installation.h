// What `tilewright info` and `tilewright cache` ask about.
#pragma once

#include "bindings/errors.h"

namespace tilewright::bindings {

void bind_installation(nb::module_& m);

}  // namespace tilewright::bindings
