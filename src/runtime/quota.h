// What the operating system and the container let this process use.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace tilewright::runtime {

// These look for proc/self/cgroup and sys/fs/cgroup, of version 1 or 2, under `root`.

// The tightest quota, in CPUs and rounded up; the largest int if there is none.
int cpu_quota(const std::filesystem::path& root = "/");

// How many CPUs the process may run on, or the quota if that is less.
int usable_cpus(const std::filesystem::path& root = "/");

// The CPUs of its cpuset, whatever its affinity, as a list such as "0-3,8". Empty if it has none.
std::string container_cpus(const std::filesystem::path& root = "/");

// Bytes of physical memory, or the tightest limit if that is less, plus swap.
size_t usable_memory(const std::filesystem::path& root = "/");

}  // namespace tilewright::runtime
