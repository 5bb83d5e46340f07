#include "backends/cpu/routines.h"

#include "backends/cpu/routine_table.h"

namespace tilewright::cpu {
namespace {

// Targets that differ only in their dot products share a table.
const Routine* table_for([[maybe_unused]] const Target& target) {
#ifdef TW_PREBUILT_avx512
  if (target.name.starts_with("avx512")) return avx512_routines();
#endif
#ifdef TW_PREBUILT_avx2
  if (target.name == "avx2") return avx2_routines();
#endif
#ifdef TW_PREBUILT_portable
  if (target.name == "portable" || target.name.starts_with("neon")) return portable_routines();
#endif
  return nullptr;
}

}  // namespace

void* prebuilt_routine(std::string_view instance, const Target& target) {
  for (const Routine* routine = table_for(target); routine != nullptr && routine->instance != nullptr;
       ++routine) {
    if (routine->instance == instance) return reinterpret_cast<void*>(routine->address);
  }
  return nullptr;
}

}  // namespace tilewright::cpu
