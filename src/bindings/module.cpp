#include "bindings/control.h"
#include "bindings/guards.h"
#include "bindings/installation.h"
#include "bindings/kernel_type.h"
#include "bindings/language.h"
#include "bindings/numpy.h"
#include "bindings/ownership.h"
#include "bindings/partial_call.h"
#include "bindings/plan.h"
#include "bindings/prepared_call.h"
#include "bindings/probe.h"
#include "bindings/profiler.h"
#include "bindings/program.h"
#include "bindings/threads.h"
#include "bindings/trees.h"
#include "bindings/watch.h"

NB_MODULE(_core, m) {
  using namespace tilewright;
  using namespace tilewright::bindings;

  // A daemon thread or a stored traceback may hold a kernel at exit, which is no fault of the user's.
  nb::set_leak_warnings(false);

  numpy::load();
  bind_errors(m);
  bind_program(m);
  bind_language(m);
  bind_control(m);
  bind_trees(m);
  bind_kernel_type(m);
  bind_partial_call(m);
  bind_guards(m);
  bind_watch(m);
  bind_ownership(m);
  bind_plan(m);
  bind_prepared_call(m);
  bind_profiler(m);
  bind_probe(m);
  bind_installation(m);
  bind_threads(m);
}
