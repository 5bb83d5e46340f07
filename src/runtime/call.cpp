#include "runtime/call.h"

#include "runtime/arena.h"
#include "runtime/memory.h"
#include "runtime/scheduler.h"
#include "tilewright/error.h"
#include "tilewright/threads.h"

namespace tilewright::runtime {
namespace {

// Generated code is built without exceptions, so a failure is noted here and thrown once it has returned.
struct Call : tl::Runtime {
  Arena memory;
  size_t refused_bytes = 0;
  const char* refused_purpose = nullptr;

  char* take(Arena& arena, size_t bytes, const char* purpose) {
    char* block = arena.take(bytes);
    if (!block) {
      refused_bytes = bytes;
      refused_purpose = purpose;
    }
    return block;
  }
};

char* workspace(tl::Runtime* self, tl::index bytes) {
  auto& call = static_cast<Call&>(*self);
  return call.take(call.memory, bytes, "a kernel's workspace");
}

bool launch(tl::Runtime* self, tl::index count, tl::index scratch_bytes, double cycles, tl::Task task,
            const void* closure) {
  if (count <= 0) return true;
  auto& call = static_cast<Call&>(*self);
  const int workers = useful_workers(call.workers, count, cycles);
  const size_t bytes = workers == 1 ? scratch_bytes : launch_bytes(workers, scratch_bytes);

  Arena arena;
  char* memory = nullptr;
  if (bytes != 0) {
    memory = call.take(arena, bytes, "a kernel's scratch");
    if (!memory) return false;
  }
  if (workers == 1) {
    for (tl::index i = 0; i < count; ++i) task(closure, i, memory);
  } else {
    run_tasks({.task = task, .closure = closure, .count = count}, workers, memory, scratch_bytes);
  }
  return true;
}

}  // namespace

void call(tl::Entry entry, void* const* data, const int64_t* integers) {
  Call call{{.workers = get_num_threads(), .workspace = workspace, .launch = launch}};
  if (entry(&call, data, integers)) return;
  if (!call.refused_purpose) throw InternalError("a kernel failed although the runtime met all its requests");
  throw OutOfMemory(call.refused_bytes, call.refused_purpose);
}

}  // namespace tilewright::runtime
