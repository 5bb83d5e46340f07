// Python's PreparedCall: a kernel with checked arguments, on which the tools work.
#pragma once

#include "bindings/errors.h"
#include "tilewright/array.h"

namespace tilewright::bindings {

// `specialisation` is a tilewright.language.tracer.Specialisation, and `owners` keeps the arguments' data
// alive.
nb::object make_prepared_call(nb::object specialisation, std::span<const Argument> arguments,
                              nb::object owners);

void bind_prepared_call(nb::module_& m);

}  // namespace tilewright::bindings
