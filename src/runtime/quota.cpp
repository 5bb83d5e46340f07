#include "runtime/quota.h"

#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <string>
#include <vector>

#include "runtime/affinity.h"

namespace tilewright::runtime {
namespace {

namespace fs = std::filesystem;

// This process's groups for `controller`, and all above them: a limit on any of them applies. Inside a
// container the deeper ones may not exist, because its own group is mounted as the top one.
std::vector<fs::path> groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> found;
  std::ifstream table(root / "proc/self/cgroup");
  std::string id, controllers, path;
  while (std::getline(table, id, ':') && std::getline(table, controllers, ':') && std::getline(table, path)) {
    const bool version2 = controllers.empty();
    if (!version2 && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    found.push_back(root / "sys/fs/cgroup" / controllers);
    for (const fs::path& part : fs::path(path).relative_path()) found.push_back(found.back() / part);
  }
  return found;
}

// A missing file, "max" and -1 all mean no limit, and all give a value below 1.
int64_t read_number(const fs::path& file, int position = 0) {
  std::ifstream in(file);
  int64_t value = 0;
  for (int i = 0; i <= position; ++i) in >> value;
  return in ? value : 0;
}

int64_t cpus_in_affinity_mask() {
  const cpu_set_t mask = process_cpus();
  return CPU_COUNT(&mask) > 0 ? CPU_COUNT(&mask) : sysconf(_SC_NPROCESSORS_ONLN);
}

}  // namespace

int cpu_quota(const fs::path& root) {
  int64_t cpus = std::numeric_limits<int>::max();
  auto limit = [&](int64_t quota, int64_t period) {
    if (quota > 0 && period > 0) cpus = std::min(cpus, (quota + period - 1) / period);
  };
  for (const fs::path& group : groups(root, "cpu")) {
    limit(read_number(group / "cpu.max"), read_number(group / "cpu.max", 1));
    limit(read_number(group / "cpu.cfs_quota_us"), read_number(group / "cpu.cfs_period_us"));
  }
  return static_cast<int>(cpus);
}

int usable_cpus(const fs::path& root) {
  return static_cast<int>(std::clamp<int64_t>(cpus_in_affinity_mask(), 1, cpu_quota(root)));
}

std::string container_cpus(const fs::path& root) {
  std::string innermost;
  for (const fs::path& group : groups(root, "cpuset")) {
    for (const char* file : {"cpuset.cpus.effective", "cpuset.effective_cpus"}) {
      if (std::string list; std::ifstream(group / file) >> list) innermost = list;
    }
  }
  return innermost;
}

size_t usable_memory(const fs::path& root) {
  struct sysinfo system = {};
  sysinfo(&system);
  size_t bytes = system.totalram * system.mem_unit;
  for (const fs::path& group : groups(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (int64_t limit = read_number(group / file); limit > 0) bytes = std::min<size_t>(bytes, limit);
    }
  }
  return bytes + system.totalswap * system.mem_unit;
}

}  // namespace tilewright::runtime
