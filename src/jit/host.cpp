#include "jit/host.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "tilewright/error.h"

namespace tilewright::jit {
namespace {

Target portable_target() {
  Target target{.name = "portable"};
#ifdef __aarch64__
  target.vector_registers = 32;
#endif
  if (const long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
  if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
  const auto online = static_cast<unsigned>(std::max(sysconf(_SC_NPROCESSORS_ONLN), 4L));
  target.cores = static_cast<int>(std::bit_ceil(online));
  return target;
}

// Best first. Each extends the one below it. The flags name every feature, where -march=native would make the
// meaning of a cached kernel depend on who built it; tests/cpp/CMakeLists.txt lists the same ones.
std::vector<Target> detect_targets() {
  std::vector<Target> targets = {portable_target()};
#ifdef __x86_64__
  auto extend = [&](const char* name, std::initializer_list<const char*> flags) -> Target& {
    Target target = targets.front();
    target.name = name;
    target.flags.insert(target.flags.end(), flags.begin(), flags.end());
    return *targets.insert(targets.begin(), std::move(target));
  };
  __builtin_cpu_init();

  // Not every compiler can test for F16C, and every processor with the others has it.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return targets;
  }
  // This tuning keeps unaligned loads whole, and suits AMD's cores as well as Intel's.
  Target& avx2 =
      extend("avx2", {"-mtune=skylake", "-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2", "-mpopcnt"});
  avx2.vector_bytes = 32;
  avx2.dot_int16 = true;

  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512bw")) {
    return targets;
  }
  Target& avx512 =
      extend("avx512", {"-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"});
  avx512.vector_bytes = 64;
  avx512.vector_registers = 32;

  if (!__builtin_cpu_supports("avx512vnni")) return targets;
  extend("avx512_vnni", {"-mavx512vnni"}).dot_int8 = true;

  if (!__builtin_cpu_supports("avx512bf16")) return targets;
  extend("avx512_bf16", {"-mavx512bf16"}).dot_bfloat16 = true;
#endif
  return targets;
}

// For tests: the plans and the library code of the widest target, on any processor.
Target emulated_target() {
  Target target = portable_target();
  target.name = "_emulated";
  target.flags = {"-DTL_EMULATE_WIDE", "-Wno-psabi"};
  target.vector_bytes = 64;
  target.vector_registers = 32;
  target.dot_bfloat16 = target.dot_int16 = target.dot_int8 = true;
  target.l1_bytes = 48 << 10;
  target.l2_bytes = 1 << 20;
  return target;
}

const std::vector<Target>& targets() {
  static const std::vector<Target> detected = detect_targets();
  return detected;
}

}  // namespace

Target host_target() {
  const char* wanted = std::getenv("TILEWRIGHT_TARGET");
  if (!wanted || !*wanted) return targets().front();
  if (Target emulated = emulated_target(); emulated.name == wanted) return emulated;
  std::string names;
  for (const Target& target : targets()) {
    if (target.name == wanted) return target;
    names += (names.empty() ? "" : ", ") + target.name;
  }
  throw ValueError("TILEWRIGHT_TARGET is '" + std::string(wanted) +
                   "', which is not a target that this processor can run; choose from " + names);
}

std::vector<std::string> usable_targets() {
  std::vector<std::string> names(targets().size());
  std::ranges::transform(targets(), names.begin(), &Target::name);
  return names;
}

}  // namespace tilewright::jit
