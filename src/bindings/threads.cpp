#include "bindings/threads.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings/torch.h"
#include "runtime/affinity.h"
#include "runtime/threads.h"

namespace tilewright::bindings {

void bind_threads(nb::module_& m) {
  m.def(
      "set_num_threads",
      [](std::optional<int> count) { count ? set_num_threads(*count) : reset_num_threads(); },
      nb::arg("count").none(),
      "Set how many threads a call may use, for the whole process. Results do not depend on it.\n\n"
      "None goes back to the default.");
  m.def(
      "get_num_threads",
      [] {
        static_cast<void>(Torch::loaded());  // as every call does, which makes the runtime follow it
        return get_num_threads();
      },
      "How many threads a call may use.\n\n"
      "By default that is PyTorch's count if it has been imported, or else OMP_NUM_THREADS, or else the CPUs "
      "that affinity and container quotas leave to this process.");
  m.def("chosen_num_threads", runtime::chosen_thread_count);
  m.def("process_cpus", [] {
    const cpu_set_t mask = runtime::process_cpus();
    std::vector<int> cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
    }
    return cpus;
  });
}

}  // namespace tilewright::bindings
