#include "backends/cpu/targets.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "backends/cpu/backend.h"
#include "backends/cpu/topology.h"
#include "runtime/processor.h"
#include "runtime/threads.h"
#include "support/support.h"

namespace tilewright::cpu {
namespace {

Target portable_target() {
  Target target{.name = "portable", .backend = &backend()};
#ifdef __aarch64__
  target.vector_registers = 32;
#endif
  read_topology(target);
  return target;
}

// The flags name every feature, where -march=native would make the meaning of a cached kernel depend on who
// built it; cmake/Targets.cmake lists the same ones. runtime/processor.cpp detects each target.
std::vector<Target> describe_targets() {
  std::vector<Target> targets = {portable_target()};
  const auto extend = [&](Target target, const char* name,
                          std::initializer_list<const char*> flags) -> Target& {
    target.name = name;
    target.flags.insert(target.flags.end(), flags.begin(), flags.end());
    return targets.emplace_back(std::move(target));
  };

  // This tuning keeps unaligned loads whole, and suits AMD's cores as well as Intel's.
  Target& avx2 = extend(targets.front(), "avx2",
                        {"-mtune=skylake", "-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2", "-mpopcnt"});
  avx2.architecture = "x86_64";
  avx2.vector_bytes = 32;
  avx2.vector_registers = 16;
  avx2.dot_int16 = true;
  Target& avx512 =
      extend(targets.back(), "avx512",
             {"-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"});
  avx512.vector_bytes = 64;
  avx512.vector_registers = 32;
  extend(targets.back(), "avx512_vnni", {"-mavx512vnni"}).dot_int8 = true;
  extend(targets.back(), "avx512_bf16", {"-mavx512bf16"}).dot_bfloat16 = true;

  Target& neon = extend(targets.front(), "neon", {});
  neon.architecture = "aarch64";
  neon.vector_registers = 32;
  neon.dot_int16 = true;
  extend(targets.back(), "neon_dot", {"-march=armv8.2-a+dotprod"}).dot_int8 = true;
  extend(targets.back(), "neon_bf16", {"-march=armv8.2-a+dotprod+bf16"}).dot_bfloat16 = true;
  return targets;
}

// For tests: the plans and the library code of the widest target, the same on any processor.
Target emulated_target() {
  Target target{.name = "_emulated", .backend = &backend()};
  target.flags = {"-DTL_EMULATE_WIDE", "-Wno-psabi"};
  target.vector_bytes = 64;
  target.vector_registers = 32;
  target.dot_bfloat16 = target.dot_int16 = target.dot_int8 = true;
  target.l1_bytes = 48 << 10;
  return target;
}

Target with_chosen_cores(Target target) {
  const char* variable = std::getenv("TILEWRIGHT_CORES");
  const std::string setting = variable != nullptr ? variable : "";
  if (setting.empty()) return target;
  int cores = 0;
  std::istringstream in(setting);
  if (!(in >> cores) || !(in >> std::ws).eof() || cores < 1 || cores > runtime::kMaxThreads) {
    throw ValueError(text("TILEWRIGHT_CORES is '", setting, "', but it must be a whole number from 1 to ",
                          runtime::kMaxThreads));
  }
  target.cores = planned_cores(cores);
  return target;
}

}  // namespace

const std::vector<Target>& all_targets() {
  static const std::vector<Target> described = describe_targets();
  return described;
}

Target host_target() {
  const std::vector<std::string> usable = usable_targets();
  const char* variable = std::getenv("TILEWRIGHT_TARGET");
  const std::string wanted = variable && *variable ? variable : usable.front();
  if (wanted == "_emulated") return with_chosen_cores(emulated_target());
  if (contains(usable, wanted))
    return with_chosen_cores(*std::ranges::find(all_targets(), wanted, &Target::name));
  throw ValueError(text("TILEWRIGHT_TARGET is '", wanted,
                        "', which is not a target that this processor can run; choose from ", join(usable)));
}

std::vector<std::string> usable_targets() {
  std::vector<std::string> names;
  for (const Target& target : all_targets()) {
    if (runtime::can_run(target.name)) names.insert(names.begin(), target.name);
  }
  return names;
}

}  // namespace tilewright::cpu
