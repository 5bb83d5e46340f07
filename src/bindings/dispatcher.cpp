#include "bindings/dispatcher.h"

#include <nanobind/stl/string.h>

#include "bindings/bound.h"
#include "bindings/gil.h"
#include "bindings/profiler.h"
#include "bindings/program.h"

namespace tilewright::bindings {
namespace {

// While this thread traces a kernel, the kernels that it calls are inlined.
thread_local bool tracing = false;

struct TracingScope {
  TracingScope() { tracing = true; }
  ~TracingScope() { tracing = false; }
};

nb::object pack(nb::object results, nb::handle tuple_type) {
  if (tuple_type.is_none()) {
    return PyTuple_GET_SIZE(results.ptr()) == 0 ? nb::none() : nb::borrow(PyTuple_GET_ITEM(results.ptr(), 0));
  }
  if (tuple_type.is(results.type())) return results;
  auto* type = reinterpret_cast<PyTypeObject*>(tuple_type.ptr());
  return checked(PyTuple_Type.tp_new(type, nb::make_tuple(results).ptr(), nullptr));
}

void mark_written(const jit::Program& program, const Arguments& arguments) {
  const Torch* torch = arguments.torch();
  for (size_t i = 0; torch && i < program.signature.parameters.size(); ++i) {
    const nb::handle source = arguments.source(i);
    if (program.signature.parameters[i].written && torch->is_tensor(source)) torch->mark_written(source);
  }
}

nb::object run(const Specialisation& specialisation, const Arguments& arguments, Action action) {
  jit::Call call(*specialisation.program.inner, arguments.run_time());
  nb::object results = checked(PyTuple_New(call.result_count()));
  for (int i = 0; i < call.result_count(); ++i) {
    const DType dtype = call.result_dtype(i);
    const Extents shape = call.result_shape(i);
    const size_t bytes = call.result_bytes(i);
    const Torch* torch = arguments.torch();
    auto [result, data] = torch ? torch->empty(dtype, shape, bytes) : numpy::empty(dtype, shape, bytes);
    call.set_result(i, data);
    PyTuple_SET_ITEM(results.ptr(), i, result.release().ptr());
  }
  mark_written(*specialisation.program.inner, arguments);
  {
    const auto code = specialisation.program.code_for(call);
    const Unlocked unlocked;
    action == Action::Run ? run_call(call, code) : call.interpret();
  }
  return pack(std::move(results), specialisation.tuple_type);
}

nb::object run_on_device(const Specialisation& specialisation, const Arguments& arguments) {
  nb::list values;
  for (size_t i = 0; i < arguments.run_time().size(); ++i) values.append(arguments.source(i));
  const nb::object run = import_module("tilewright.accelerators").attr("run");
  const nb::object device = arguments.on_device().attr("device");
  return pack(call_python(run, specialisation.owner, nb::cast(arguments.on_device_name()), device, values),
              specialisation.tuple_type);
}

std::string source(const Program& program, const Arguments& arguments) {
  const auto code = program.tunings.empty()
                        ? program.untuned
                        : program.code_for(jit::Call(*program.inner, arguments.run_time()));
  const Unlocked unlocked;
  return code->source();
}

nb::object bind(const Specialisation& specialisation, const Arguments& arguments) {
  nb::list owners;
  for (size_t i = 0; i < arguments.run_time().size(); ++i) owners.append(arguments.source(i));
  return make_bound(specialisation.owner.attr("program"), arguments.run_time(), std::move(owners));
}

}  // namespace

Dispatcher::Dispatcher(nb::object tracer)
    : tracer_(std::move(tracer)), name_(nb::cast<std::string>(tracer_.attr("name"))) {
  for (const nb::handle parameter : tracer_.attr("parameters")) parameters_.emplace_back(parameter);
}

nb::object Dispatcher::operator()(Action action, const PythonArguments& passed) {
  if (tracing) {
    const nb::object inlined = tracer_.attr("inline");
    return checked(vectorcall(inlined, passed.values, passed.positional, passed.keywords));
  }
  const Arguments arguments(name_, parameters_, passed,
                            action == Action::TraceDense                            ? Reading::Layouts
                            : action == Action::Run || action == Action::Specialise ? Reading::AnyDevice
                                                                                    : Reading::Memory);
  auto specialisation = specialisations_.find(arguments.key());
  if (!specialisation) specialisation = specialise(arguments);
  if (action == Action::Specialise) return specialisation->owner;
  if (action == Action::Source) return nb::cast(source(specialisation->program, arguments));
  if (action == Action::Trace || action == Action::TraceDense) return specialisation->owner.attr("program");
  if (arguments.on_device()) return run_on_device(*specialisation, arguments);
  if (action == Action::Bind) return bind(*specialisation, arguments);
  return run(*specialisation, arguments, action);
}

Specialisations::Entry Dispatcher::specialise(const Arguments& arguments) {
  const uint64_t start = specialisations_.now();
  Specialisations::Entry traced;
  {
    const auto [constants, tensors] = arguments.describe();
    const DynamoPaused paused;
    const TracingScope scope;
    traced = std::make_shared<Specialisation>(call_python(tracer_.attr("specialise"), constants, tensors));
  }
  // Threads that traced at once all take the first one's program, and so share its compilation.
  if (auto first = specialisations_.find(arguments.key(), start)) return first;
  specialisations_.add(arguments.key(), traced);
  return traced;
}

int Dispatcher::traverse(visitproc visit, void* arg) const {
  Py_VISIT(tracer_.ptr());
  return specialisations_.traverse(visit, arg);
}

}  // namespace tilewright::bindings
