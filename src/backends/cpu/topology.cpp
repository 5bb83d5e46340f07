#include "backends/cpu/topology.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <set>
#include <sstream>

#include "runtime/quota.h"
#include "support/support.h"

namespace tilewright::cpu {
namespace {

namespace fs = std::filesystem;

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

// From a list such as "0-3,8".
std::set<int> numbers_in(const std::string& list) {
  constexpr int kMostCpus = 1 << 16;
  std::set<int> numbers;
  std::istringstream in(list);
  for (int first = 0; in >> first; in.ignore()) {
    int last = first;
    if (in.peek() == '-') in.ignore() >> last;
    for (int number = first; number <= std::min(last, kMostCpus); ++number) numbers.insert(number);
  }
  return numbers;
}

class Machine {
 public:
  explicit Machine(const fs::path& root) : system_(root / "sys/devices/system") {
    cpus_ = numbers_in(runtime::container_cpus(root));
    if (cpus_.empty()) cpus_ = numbers_in(first_word(system_ / "cpu/online"));
  }

  [[nodiscard]] const std::set<int>& cpus() const { return cpus_; }

  // Hardware threads of one core count once, and CPUs outside the container not at all.
  [[nodiscard]] int cores_among(const std::set<int>& some) const {
    std::set<int> counted;
    int cores = 0;
    for (const int cpu : some) {
      if (!cpus_.contains(cpu) || counted.contains(cpu)) continue;
      counted.merge(numbers_in(first_word(folder(cpu) / "topology/thread_siblings_list")));
      ++cores;
    }
    return cores;
  }

  [[nodiscard]] int memory_nodes() const {
    const std::set<int> nodes = numbers_in(first_word(system_ / "node/online"));
    return static_cast<int>(std::ranges::count_if(nodes, [&](int node) {
      return cores_among(numbers_in(first_word(system_ / text("node/node", node, "/cpulist")))) > 0;
    }));
  }

  // Those of the first CPU.
  void read_caches(Target& target) const {
    for (int index = 0; !cpus_.empty(); ++index) {
      const fs::path cache = folder(*cpus_.begin()) / text("cache/index", index);
      const std::string level = first_word(cache / "level");
      if (level.empty()) return;
      int64_t kilobytes = 0;
      std::ifstream(cache / "size") >> kilobytes;
      if (kilobytes <= 0 || first_word(cache / "type") == "Instruction") continue;
      const int sharers = std::max(cores_among(numbers_in(first_word(cache / "shared_cpu_list"))), 1);
      if (level == "1") target.l1_bytes = kilobytes << 10;
      if (level == "2") target.l2_bytes = (kilobytes << 10) / sharers;
      if (level == "3")
        std::tie(target.l3_bytes, target.l3_cores) = std::pair(kilobytes << 10, planned_cores(sharers));
    }
  }

 private:
  [[nodiscard]] fs::path folder(int cpu) const { return system_ / text("cpu/cpu", cpu); }

  fs::path system_;
  std::set<int> cpus_;
};

}  // namespace

int planned_cores(int cores) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(cores, 4))));
}

void read_topology(Target& target, const fs::path& root) {
  // A sandbox may hide sys/.
  if (const long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
  if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
  const Machine machine(root);
  machine.read_caches(target);
  const int cores = machine.cpus().empty() ? static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN))
                                           : machine.cores_among(machine.cpus());
  target.cores = planned_cores(std::min(cores, runtime::cpu_quota(root)));
  target.l3_cores = std::min(target.l3_cores, target.cores);
  target.memory_nodes = std::max(machine.memory_nodes(), 1);
}

}  // namespace tilewright::cpu
