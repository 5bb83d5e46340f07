#include "bindings/profiler.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include "bindings/gil.h"
#include "tools/recording.h"

namespace tilewright::bindings {
namespace {

using namespace runtime;
using tools::Recording;
using tools::TracedCall;

// Under the GIL. Calls that are running when it ends keep it alive, and add to what nobody will read.
std::shared_ptr<Recording> recording;
std::atomic<bool> is_recording = false;

void start_tracing(int64_t most_tasks) {
  if (is_recording)
    throw ValueError("a profile is being recorded already, and there can be only one at a time");
  recording = std::make_shared<Recording>(most_tasks);
  is_recording = true;
}

std::pair<std::vector<TracedCall>, int64_t> stop_tracing() {
  if (!is_recording.exchange(false)) return {};
  return std::exchange(recording, nullptr)->take();
}

std::shared_ptr<Recording> current_recording() {
  if (!is_recording.load(std::memory_order_relaxed)) return nullptr;
  const Locked locked;
  return is_recording ? recording : nullptr;
}

}  // namespace

void run_call(const jit::Call& call, const std::shared_ptr<const jit::Code>& code, Instruments instruments) {
  const std::shared_ptr<Recording> current = call.program().checked ? nullptr : current_recording();
  current ? current->run(call, code, instruments) : call.run(*code, instruments);
}

void bind_profiler(nb::module_& m) {
  // Another thread may have held the recording's lock.
  pthread_atfork(nullptr, nullptr, [] { is_recording = false; });
  nb::class_<TracedTask>(m, "TracedTask")
      .def_ro("worker", &TracedTask::worker)
      .def_ro("start", &TracedTask::start)
      .def_ro("end", &TracedTask::end)
      .def_ro("needs", &TracedTask::needs);
  nb::class_<TracedLaunch>(m, "TracedLaunch")
      .def_ro("stage", &TracedLaunch::stage)
      .def_ro("tasks", &TracedLaunch::tasks)
      .def_ro("after", &TracedLaunch::after);
  nb::class_<TracedGraph>(m, "TracedGraph")
      .def_ro("parent", &TracedGraph::parent)
      .def_ro("start", &TracedGraph::start)
      .def_ro("end", &TracedGraph::end)
      .def_ro("launches", &TracedGraph::launches);
  nb::class_<TracedCall>(m, "TracedCall")
      .def_ro("plan", &TracedCall::plan)
      .def_ro("estimate", &TracedCall::estimate)
      .def_ro("caller", &TracedCall::caller)
      .def_ro("threads", &TracedCall::threads)
      .def_ro("start", &TracedCall::start)
      .def_ro("end", &TracedCall::end)
      .def_ro("graphs", &TracedCall::graphs);
  m.def("start_tracing", start_tracing, nb::arg("most_tasks"));
  m.def("stop_tracing", stop_tracing);
}

}  // namespace tilewright::bindings
