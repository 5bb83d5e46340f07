#include "bindings/dispatcher.h"

#include <nanobind/stl/string.h>

#include "bindings/gil.h"
#include "bindings/prepared_call.h"
#include "bindings/profiler.h"
#include "bindings/program.h"

namespace tilewright::bindings {
namespace {

thread_local bool tracing = false;

struct TracingScope {
  TracingScope() { tracing = true; }
  ~TracingScope() { tracing = false; }
};

bool is_leaf(nb::handle structure) { return PyTuple_GET_ITEM(structure.ptr(), 0) == Py_None; }

void mark_written(const jit::Program& program, const Arguments& arguments) {
  const Torch* torch = arguments.torch();
  for (size_t i = 0; torch && i < program.signature.parameters.size(); ++i) {
    const nb::handle source = arguments.source(i);
    if (program.signature.parameters[i].written && torch->is_tensor(source)) torch->mark_written(source);
  }
}

nb::object run_on_device(const Specialisation& specialisation, const Arguments& arguments) {
  const nb::object run = import_module("tilewright.accelerators").attr("run");
  const nb::object device = arguments.on_device().attr("device");
  const nb::object results = call_python(run, specialisation.owner, nb::cast(arguments.on_device_name()),
                                         device, arguments.sources());
  return rebuild(specialisation.results, nb::tuple(results));
}

std::string source(const Program& program, const Arguments& arguments) {
  const auto code = program.tunings.empty()
                        ? program.untuned
                        : program.code_for(jit::Call(*program.inner, arguments.run_time()));
  const Unlocked unlocked;
  return code->source();
}

nb::object act(Action action, const Specialisation& specialisation, const Arguments& arguments) {
  if (action == Action::Specialise) return specialisation.owner;
  if (action == Action::Source) return nb::cast(source(specialisation.program, arguments));
  if (action == Action::Trace || action == Action::TraceDense) return specialisation.owner.attr("program");
  if (arguments.on_device()) return run_on_device(specialisation, arguments);
  if (action == Action::Prepare)
    return make_prepared_call(specialisation.owner, arguments.run_time(), arguments.sources());
  jit::Call call(*specialisation.program.inner, arguments.run_time());
  mark_written(*specialisation.program.inner, arguments);
  return run(specialisation, call, arguments.torch(), action);
}

}  // namespace

bool is_tracing() { return tracing; }

nb::object run(const Specialisation& specialisation, jit::Call& call, const Torch* torch, Action action) {
  const bool is_alone = call.result_count() == 1 && is_leaf(specialisation.results);  // it needs no tuple
  nb::object results = is_alone ? nb::object() : checked(PyTuple_New(call.result_count()));
  for (int i = 0; i < call.result_count(); ++i) {
    const DType dtype = call.result_dtype(i);
    const Extents shape = call.result_shape(i);
    const size_t bytes = call.result_bytes(i);
    auto [result, data] = torch ? torch->empty(dtype, shape, bytes) : numpy::empty(dtype, shape, bytes);
    call.set_result(i, data);
    if (is_alone) {
      results = std::move(result);
    } else {
      PyTuple_SET_ITEM(results.ptr(), i, result.release().ptr());
    }
  }
  {
    const auto code = specialisation.program.code_for(call);
    const Unlocked unlocked;
    action == Action::Run ? run_call(call, code) : call.interpret();
  }
  return is_alone ? std::move(results) : rebuild(specialisation.results, results);
}

Dispatcher::Dispatcher(nb::object tracer)
    : tracer_(std::move(tracer)), name_(nb::cast<std::string>(tracer_.attr("name"))), parameters_(tracer_) {}

nb::object Dispatcher::operator()(Action action, const PythonArguments& passed) {
  if (tracing) {
    const nb::object inlined = tracer_.attr("inline");
    return checked(vectorcall(inlined, passed.values, passed.positional, passed.keywords));
  }
  const Arguments arguments(name_, parameters(), passed,
                            action == Action::TraceDense                            ? Reading::Layouts
                            : action == Action::Run || action == Action::Specialise ? Reading::AnyDevice
                                                                                    : Reading::Memory);
  if (const auto found = specialisations_.find(arguments.key())) return act(action, *found, arguments);
  return specialise(arguments, [&](const Specialisations::Entry& traced, const Arguments& copied) {
    return act(action, *traced, copied);
  });
}

nb::object Dispatcher::specialise(const Arguments& given, const Use& use) {
  const uint64_t start = specialisations_.now();
  std::optional<DynamoPaused> paused(std::in_place);
  const nb::object flat = call_python(tracer_.attr("flatten"), given.values());
  const auto copies = nb::cast<nb::list>(call_python(flat.attr("in_order")));
  const Arguments arguments(parameters(), copies, given.reading());
  Specialisations::Entry traced;
  {
    const TracingScope scope;
    traced =
        std::make_shared<Specialisation>(call_python(tracer_.attr("specialise"), flat, arguments.layouts()));
  }
  paused.reset();
  // Threads that traced at once all take the first one's program, and so share its compilation.
  if (const auto first = specialisations_.find(arguments.key(), start)) return use(first, arguments);
  specialisations_.add(arguments.key(), traced);
  return use(traced, arguments);
}

int Dispatcher::traverse(visitproc visit, void* arg) const {
  Py_VISIT(tracer_.ptr());
  return specialisations_.traverse(visit, arg);
}

}  // namespace tilewright::bindings
