// Python's Bound: a kernel with checked arguments, on which the tools work.
#pragma once

#include "bindings/errors.h"
#include "tilewright/array.h"

namespace tilewright::bindings {

// `program` is a Program, and `owners` keeps the arguments' data alive.
nb::object make_bound(nb::object program, std::span<const Argument> arguments, nb::object owners);

void bind_bound(nb::module_& m);

}  // namespace tilewright::bindings
