// Compiled once for each prebuilt target, with that target's flags.
#include "backends/cpu/routine_table.h"

#include "tilelib/tilelib.h"

namespace tilewright::cpu {
namespace {

template <class Function>
Routine routine(const char* instance, Function* address) {
  return {instance, reinterpret_cast<void (*)()>(address)};
}

}  // namespace

#define TW_ROUTINES(T)                                                \
  routine("tl::top_k<tl::" #T ">", tl::top_k<tl::T>),                 \
      routine("tl::shortlist<tl::" #T ">", tl::shortlist<tl::T>),     \
      routine("tl::sort<false, tl::" #T ">", tl::sort<false, tl::T>), \
      routine("tl::sort<true, tl::" #T ">", tl::sort<true, tl::T>)

const Routine* TW_TABLE() {
  static const Routine kTable[] = {
      TW_ROUTINES(i32), TW_ROUTINES(i64), TW_ROUTINES(f32), TW_ROUTINES(f64), {}};
  return kTable;
}

}  // namespace tilewright::cpu
