// The recording behind tw.profile.
#pragma once

#include "bindings/errors.h"
#include "jit/call.h"

namespace tilewright::bindings {

// Runs a call, and records it if a profile is being taken. Needs no GIL.
void run_call(const jit::Call& call, const std::shared_ptr<const jit::Code>& code,
              runtime::Instruments instruments = {});

void bind_profiler(nb::module_& m);

}  // namespace tilewright::bindings
