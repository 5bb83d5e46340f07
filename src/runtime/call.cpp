#include "runtime/call.h"

#include "runtime/outcome.h"
#include "runtime/worker.h"
#include "tilewright/threads.h"

namespace tilewright::runtime {

std::optional<Failure> call(Callable kernel, void* const* data, const int64_t* integers,
                            Instruments instruments) {
  Outcome outcome;
  Worker worker(outcome, instruments, get_num_threads());
  const Arena::Scope scope(worker.arena);
  worker.pieces = kernel.pieces;
  if (kernel.entry(&worker, data, integers) && !outcome.stopped()) return std::nullopt;
  return outcome.cause();
}

}  // namespace tilewright::runtime
