#include "bindings/gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <utility>

namespace tilewright::bindings {
namespace {

// A sort or a scan finishes its row before it can be interrupted.
constexpr std::chrono::seconds kPatience{10};

thread_local PyThreadState* released = nullptr;
std::atomic<int> unlocked_threads = 0;
std::atomic<bool> exiting = false;

// For a call of Python's C API, which throws nothing: only pthread_exit can unwind it.
template <class Call>
[[gnu::noinline]] void never_unwinding(const Call& call) {
  struct Stop {
    bool has_returned = false;
    ~Stop() {
      if (has_returned) return;
      for (;;) pause();
    }
  } stop;
  call();
  stop.has_returned = true;
}

void release() {
  unlocked_threads.fetch_add(1, std::memory_order_relaxed);
  released = PyEval_SaveThread();
}

void retake() {
  unlocked_threads.fetch_sub(1, std::memory_order_release);
  never_unwinding([] { PyEval_RestoreThread(std::exchange(released, nullptr)); });
}

void wait_for_work() {
  exiting = true;
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (unlocked_threads > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

Unlocked::Unlocked() { release(); }
Unlocked::~Unlocked() { retake(); }

Locked::Locked() : was_unlocked_(released != nullptr) {
  if (was_unlocked_) retake();
}
Locked::~Locked() {
  if (was_unlocked_) release();
}

PyObject* vectorcall(nb::handle function, PyObject* const* values, size_t count, PyObject* keywords) {
  PyObject* result = nullptr;
  never_unwinding([&] { result = PyObject_Vectorcall(function.ptr(), values, count, keywords); });
  return result;
}

nb::object import_module(const char* name) {
  PyObject* module = nullptr;
  never_unwinding([&] { module = PyImport_ImportModule(name); });
  return checked(module);
}

bool is_exiting() { return exiting; }

void stop_work_at_exit() {
  pthread_atfork(nullptr, nullptr, [] { unlocked_threads = released ? 1 : 0; });
  Py_AtExit(wait_for_work);
}

}  // namespace tilewright::bindings
