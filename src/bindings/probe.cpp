#include "bindings/probe.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/cpu/targets.h"
#include "bindings/gil.h"
#include "jit/cache.h"
#include "runtime/call.h"
#include "tilewright/error.h"

namespace tilewright {
namespace {

namespace nb = nanobind;

// A kernel written by hand against tilelib/abi.h, built and run exactly as a generated one is.
class Probe {
 public:
  explicit Probe(const std::string& source) : code_(jit::load_or_build(source, cpu::host_target())) {}

  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe() = default;

  void run(const std::vector<uintptr_t>& addresses, const std::vector<int64_t>& integers) const {
    std::vector<void*> data(addresses.size());
    std::ranges::transform(addresses, data.begin(),
                           [](uintptr_t address) { return std::bit_cast<void*>(address); });
    if (runtime::call(code_.callable(), data.data(), integers.data())) throw InternalError("a probe failed");
  }

 private:
  jit::Executable code_;
};

}  // namespace

void bind_probe(nb::module_& module) {
  nb::class_<Probe>(module, "Probe")
      .def(nb::init<const std::string&>(), nb::arg("source"))
      .def("run", &Probe::run, nb::arg("addresses"), nb::arg("integers"),
           nb::call_guard<bindings::Unlocked>());
}

}  // namespace tilewright
