#include "runtime/quota.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/sysinfo.h>

#include "jit/files.h"
#include "process_support.h"

namespace tilewright::runtime {
namespace {

class Quota : public ::testing::Test {
 protected:
  void write(const char* file, const char* text) const { jit::write_file(root.path() / file, text); }

  test::TemporaryDirectory root;
  int all_cpus = usable_cpus(root.path());
};

TEST_F(Quota, FollowsTheAffinityMask) {
  EXPECT_TRUE(test::child_passed(test::start_child([] {
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one) == 0 && usable_cpus() == 1;
  })));
}

TEST_F(Quota, Version2TakesTheTightestAncestorAndRoundsUp) {
  write("proc/self/cgroup", "0::/pod/job\n");
  write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(usable_cpus(root.path()), all_cpus);
  write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  EXPECT_EQ(usable_cpus(root.path()), std::min(all_cpus, 2));
  write("sys/fs/cgroup/cpu.max", "20000 100000\n");
  EXPECT_EQ(usable_cpus(root.path()), 1);
}

TEST_F(Quota, Version1IsFoundWhenTheContainersGroupIsMountedAtTheTop) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(usable_cpus(root.path()), all_cpus);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(usable_cpus(root.path()), 1);
}

TEST_F(Quota, MemoryIsTheContainersLimitPlusSwap) {
  struct sysinfo system = {};
  ASSERT_EQ(sysinfo(&system), 0);
  const size_t swap = system.totalswap * system.mem_unit;
  write("proc/self/cgroup", "3:memory:/job\n0::/job\n");
  write("sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_EQ(usable_memory(root.path()), system.totalram * system.mem_unit + swap);
  write("sys/fs/cgroup/job/memory.max", "2000000\n");
  EXPECT_EQ(usable_memory(root.path()), 2000000 + swap);
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "1000000\n");
  EXPECT_EQ(usable_memory(root.path()), 1000000 + swap);
}

}  // namespace
}  // namespace tilewright::runtime
