// Which objects would be freed if some others were. It counts references as the garbage collector does.
#pragma once

#include "bindings/errors.h"

namespace tilewright::bindings {

void bind_ownership(nb::module_& m);

}  // namespace tilewright::bindings
