#include "backends/cpu/topology.h"

#include <gtest/gtest.h>

#include "jit/files.h"
#include "process_support.h"
#include "support/support.h"

namespace tilewright::cpu {
namespace {

// Two nodes of 32 cores, whose second threads are CPUs 64 to 127. Eight cores share an L3.
class Topology : public ::testing::Test {
 protected:
  Topology() {
    system("cpu/online", "0-127\n");
    system("node/online", "0-2\n");
    system("node/node0/cpulist", "0-31,64-95\n");
    system("node/node1/cpulist", "32-63,96-127\n");
    system("node/node2/cpulist", "\n");
    for (int cpu = 0; cpu < 128; ++cpu) {
      const std::string siblings = text(cpu % 64, ",", cpu % 64 + 64, "\n");
      const int first = cpu % 64 / 8 * 8;
      system(text("cpu/cpu", cpu, "/topology/thread_siblings_list"), siblings);
      cache(cpu, 0, "1", "Data", "48K", siblings);
      cache(cpu, 1, "1", "Instruction", "64K", siblings);
      cache(cpu, 2, "2", "Unified", "2048K", siblings);
      cache(cpu, 3, "3", "Unified", "98304K", text(first, "-", first + 7, ",", first + 64, "-", first + 71));
    }
  }

  void write(const std::string& file, const std::string& content) const {
    jit::write_file(root.path() / file, content);
  }
  void system(const std::string& file, const std::string& content) const {
    write("sys/devices/system/" + file, content);
  }
  void cache(int cpu, int index, const char* level, const char* type, const char* size,
             const std::string& sharers) const {
    if (cpu != 0 && cpu != 40) return;
    const std::string folder = text("cpu/cpu", cpu, "/cache/index", index);
    system(folder + "/level", level);
    system(folder + "/type", type);
    system(folder + "/size", size);
    system(folder + "/shared_cpu_list", sharers);
  }
  [[nodiscard]] Target read() const {
    Target target;
    read_topology(target, root.path());
    return target;
  }

  test::TemporaryDirectory root;
};

TEST_F(Topology, CountsCoresAndReadsTheirCaches) {
  const Target target = read();
  EXPECT_EQ(target.cores, 64);
  EXPECT_EQ(target.memory_nodes, 2);
  EXPECT_EQ(target.l1_bytes, 48 << 10);
  EXPECT_EQ(target.l2_bytes, 2 << 20);
  EXPECT_EQ(target.l3_bytes, 96 << 20);
  EXPECT_EQ(target.l3_cores, 8);
}

TEST_F(Topology, AContainerHasOnlyItsCpusetAndItsQuota) {
  write("proc/self/cgroup", "0::/job\n");
  write("sys/fs/cgroup/job/cpuset.cpus.effective", "40-55,104-119\n");
  EXPECT_EQ(read().cores, 16);
  EXPECT_EQ(read().memory_nodes, 1);
  write("sys/fs/cgroup/job/cpu.max", "600000 100000\n");
  EXPECT_EQ(read().cores, 8);
}

TEST_F(Topology, WithoutFilesItKeepsUsableDefaults) {
  std::filesystem::remove_all(root.path() / "sys");
  EXPECT_GE(read().cores, 4);
  EXPECT_EQ(read().l3_bytes, Target{}.l3_bytes);
  EXPECT_EQ(read().memory_nodes, 1);
}

}  // namespace
}  // namespace tilewright::cpu
