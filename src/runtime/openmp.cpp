#include "runtime/openmp.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <string>

#include "runtime/launcher.h"
#include "runtime/threads.h"

namespace tilewright::runtime {
namespace {

// GNU's entry point, which LLVM's and Intel's runtimes also export.
using Parallel = void (*)(void (*body)(void*), void* context, unsigned threads, unsigned flags);
using Query = int (*)();

std::atomic<Parallel> parallel = nullptr;  // set last, when the others are
std::atomic<Query> max_threads = nullptr;
std::atomic<Query> thread_number = nullptr;

// After a fork, libgomp waits for ever for threads that the child does not have.
std::atomic<bool> forked = false;

[[gnu::constructor]] void stop_borrowing_after_fork() {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

// The handler above misses a fork that came before we were loaded, but Linux remembers it.
bool forked_without_exec() {
  constexpr int kFieldsBeforeFlags = 6;   // after the command's name; see proc(5)
  constexpr unsigned kForkNoExec = 0x40;  // PF_FORKNOEXEC
  std::ifstream file("/proc/self/stat");
  std::string text;
  std::getline(file, text, '\0');
  std::istringstream fields(text.substr(text.rfind(')') + 1));
  for (int i = 0; i < kFieldsBeforeFlags; ++i) fields >> text;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkNoExec) != 0;
}

}  // namespace

bool borrow_openmp(const char* library, const char* count_function) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return false;
  auto* start = reinterpret_cast<Parallel>(dlsym(handle, "GOMP_parallel"));
  auto* count = reinterpret_cast<Query>(dlsym(handle, count_function));
  auto* number = reinterpret_cast<Query>(dlsym(handle, "omp_get_thread_num"));
  if (!start || !count || !number) {
    dlclose(handle);
    return false;
  }
  // The handle stays open, which keeps these addresses valid.
  follow_thread_count(count);
  if (forked || forked_without_exec()) return false;
  max_threads = count;
  thread_number = number;
  parallel = start;
  return true;
}

bool run_on_openmp(const Job& job) {
  const Parallel start = parallel;
  if (!start || forked) return false;
  if (max_threads.load()() == 1) return false;
  // libgomp ends and starts threads whenever the team size changes, so the size does not vary with the job.
  const int team = get_num_threads();
  auto body = [](void* context) {
    const Job& shared = *static_cast<const Job*>(context);
    if (const int worker = thread_number.load()(); worker < shared.workers)
      shared.work(shared.context, worker);
  };
  Job shared = job;
  start(body, &shared, team, 0);
  return true;
}

}  // namespace tilewright::runtime
