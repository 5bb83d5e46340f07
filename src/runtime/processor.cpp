#include "runtime/processor.h"

#ifdef __aarch64__
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include <utility>

namespace tilewright::runtime {

bool can_run(std::string_view target) {
#ifdef __x86_64__
  __builtin_cpu_init();
#endif
  // Each needs all of those before it too.
  const std::pair<std::string_view, bool> levels[] = {
      {"portable", true},
#ifdef __x86_64__
      // Not every compiler can test for F16C, and every processor with the others has it.
      {"avx2",
       __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")},
      {"avx512", __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                     __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")},
      {"avx512_vnni", __builtin_cpu_supports("avx512vnni") != 0},
      {"avx512_bf16", __builtin_cpu_supports("avx512bf16") != 0},
#elif defined(__aarch64__)
      {"neon", true},
      {"neon_dot", (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0},
      {"neon_bf16", (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0},
#endif
  };
  for (const auto& [name, present] : levels) {
    if (!present || name == target) return present;
  }
  return false;
}

}  // namespace tilewright::runtime
