#pragma once

#include <nanobind/nanobind.h>

namespace tilewright {

// What the benchmark needs to measure the machine: Probe, target_name and usable_targets.
void bind_probe(nanobind::module_& module);

}  // namespace tilewright
