#include "runtime/affinity.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright::runtime {
namespace {

// 0 is the calling thread.
cpu_set_t mask_of(pid_t thread) {
  cpu_set_t mask = {};
  sched_getaffinity(thread, sizeof mask, &mask);
  return mask;
}

bool openmp_may_bind() {
  constexpr std::array kVariables{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};
  return std::ranges::any_of(kVariables, [](const char* name) { return std::getenv(name) != nullptr; });
}

// A process may hold several: wheels bring copies of their own, under names such as libgomp-a34b3233.so.1.
std::vector<std::string> loaded_openmp_runtimes() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* found) {
        const std::string_view path = library->dlpi_name;
        const std::string_view file = path.substr(path.rfind('/') + 1);
        if (file.starts_with("libgomp") || file.starts_with("libiomp") || file.starts_with("libomp"))
          static_cast<std::vector<std::string>*>(found)->emplace_back(path);
        return 0;
      },
      &paths);
  return paths;
}

std::vector<cpu_set_t> places_of(const std::string& runtime) {
  void* handle = dlopen(runtime.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return {};
  auto* count = reinterpret_cast<int (*)()>(dlsym(handle, "omp_get_num_places"));
  auto* size = reinterpret_cast<int (*)(int)>(dlsym(handle, "omp_get_place_num_procs"));
  auto* list = reinterpret_cast<void (*)(int, int*)>(dlsym(handle, "omp_get_place_proc_ids"));
  std::vector<cpu_set_t> places(count && size && list ? count() : 0);
  for (int place = 0; place < std::ssize(places); ++place) {
    std::vector<int> cpus(size(place));
    list(place, cpus.data());
    for (const int cpu : cpus) CPU_SET(cpu, &places[place]);
  }
  dlclose(handle);
  return places;
}

}  // namespace

cpu_set_t process_cpus() {
  const cpu_set_t main_thread = mask_of(getpid());
  cpu_set_t cpus = mask_of(0);
  CPU_OR(&cpus, &cpus, &main_thread);
  if (!openmp_may_bind()) return cpus;
  for (const std::string& runtime : loaded_openmp_runtimes()) {
    const std::vector<cpu_set_t> places = places_of(runtime);
    // Any other mask is the application's own choice.
    if (places.empty() || !CPU_EQUAL(&places.front(), &main_thread)) continue;
    for (const cpu_set_t& place : places) CPU_OR(&cpus, &cpus, &place);
  }
  return cpus;
}

Unpinned::Unpinned() : before_(mask_of(0)) {
  const cpu_set_t all = process_cpus();
  widened_ = !CPU_EQUAL(&all, &before_) && sched_setaffinity(0, sizeof all, &all) == 0;
}

Unpinned::~Unpinned() {
  if (widened_) sched_setaffinity(0, sizeof before_, &before_);
}

}  // namespace tilewright::runtime
