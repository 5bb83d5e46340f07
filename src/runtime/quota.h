// What the operating system and the container let this process use.
#pragma once

#include <cstddef>
#include <filesystem>

namespace tilewright::runtime {

// Both look for proc/self/cgroup and sys/fs/cgroup, of version 1 or 2, under `root`.

// How many CPUs the process may run on, or the tightest quota, rounded up, if that is less.
int usable_cpus(const std::filesystem::path& root = "/");

// Bytes of physical memory, or the tightest limit if that is less, plus swap.
size_t usable_memory(const std::filesystem::path& root = "/");

}  // namespace tilewright::runtime
