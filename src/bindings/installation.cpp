#include "bindings/installation.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backends/cpu/targets.h"
#include "bindings/gil.h"
#include "jit/cache.h"
#include "jit/cache_directory.h"
#include "jit/toolchain.h"
#include "runtime/memory.h"

namespace tilewright::bindings {

void bind_installation(nb::module_& m) {
  m.def("vector_bytes", [] { return cpu::host_target().vector_bytes; });
  m.def("target_name", [] { return cpu::host_target().name; });
  m.def("usable_targets", cpu::usable_targets);
  m.def("cache_sizes", [] { return std::pair(cpu::host_target().l1_bytes, cpu::host_target().l2_bytes); });
  m.def("compiler", [] { return jit::Toolchain(Target{}).command(); });
  m.def("set_bundled_compiler", [](const nb::bytes& zig) { jit::set_bundled_compiler(zig.c_str()); });
  m.def("cache_location", [] { return checked(PyUnicode_DecodeFSDefault(jit::cache_location().c_str())); });
  m.def("memory_limit", runtime::memory_limit);
  m.def("cache_usage", [] {
    const auto [kernels, bytes] = jit::cache_usage(jit::cache_location());
    return std::pair(kernels, bytes);
  });
  m.def("load_or_trace", [](const std::string& recipe, const nb::callable& trace) {
    const std::string kept = jit::load_or_trace(recipe, [&] {
      const auto traced = nb::cast<nb::bytes>(call_python(trace));
      return std::string(traced.c_str(), traced.size());
    });
    return nb::bytes(kept.data(), kept.size());
  });
  m.def("clear_cache", [] { jit::trim_cache(jit::cache_location(), 0); });
}

}  // namespace tilewright::bindings
