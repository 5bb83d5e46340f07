#include "bindings/prepared_call.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backends/device/targets.h"
#include "bindings/gil.h"
#include "bindings/numpy.h"
#include "bindings/profiler.h"
#include "bindings/program.h"
#include "interpreter/interpreter.h"
#include "ir/print.h"
#include "passes/pipeline.h"
#include "runtime/trace.h"
#include "tools/export.h"
#include "tools/work.h"

namespace tilewright::bindings {
namespace {

using Arrays = std::vector<nb::object>;
using DeviceName = std::optional<std::string>;  // none for this processor

class PreparedCall {
 public:
  PreparedCall(nb::object traced, std::span<const Argument> arguments, nb::object owners)
      : specialisation(std::move(traced)),
        handle(specialisation.attr("program")),
        program_(nb::cast<const Program&>(handle)),
        arguments_(arguments.begin(), arguments.end()),
        owners_(std::move(owners)),
        sized_(*program_.inner, arguments) {}

  const nb::object specialisation;
  const nb::object handle;

  [[nodiscard]] std::vector<std::string> written() const { return program_.written(); }

  [[nodiscard]] std::map<std::string, int64_t> sizes() const {
    return values(jit::dynamic_dimensions(*program_.inner));
  }
  [[nodiscard]] std::map<std::string, int64_t> integers() const {
    return values(jit::integer_arguments(*program_.inner));
  }

  [[nodiscard]] std::vector<std::pair<DType, std::vector<int64_t>>> results() const {
    std::vector<std::pair<DType, std::vector<int64_t>>> all;
    for (int i = 0; i < sized_.result_count(); ++i) {
      const Extents shape = sized_.result_shape(i);
      all.emplace_back(sized_.result_dtype(i), std::vector(shape.begin(), shape.end()));
    }
    return all;
  }

  [[nodiscard]] double run(const Arrays& results, const Compiled* given, bool poison) const {
    jit::Call call(*program_.inner, arguments_);
    attach(call, results);
    const auto chosen = code(given);
    const Unlocked unlocked;
    if (!program_.inner->checked) static_cast<void>(chosen->entry());
    const int64_t start = runtime::nanoseconds_now();
    run_call(call, chosen, {.poison = poison});
    return 1e-9 * static_cast<double>(runtime::nanoseconds_now() - start);
  }

  void interpret(const Arrays& results, const std::optional<std::string>& after,
                 const DeviceName& device) const {
    jit::Call call(*program_.inner, arguments_);
    attach(call, results);
    if (!after) {
      const Unlocked unlocked;
      return call.interpret();
    }
    bool found = false;
    lower(device, [&](std::string_view pass, const ir::Function& function) {
      if (pass != *after) return;
      found = true;
      tilewright::interpret(function, call.data(), call.integers());
    });
    if (!found) throw ValueError(text("there is no pass '", *after, "'"));
  }

  void interpret_plan(const Arrays& results, const tools::Plan& plan) const {
    jit::Call call(*program_.inner, arguments_);
    attach(call, results);
    const Unlocked unlocked;
    tilewright::interpret(plan.lowered, call.data(), call.integers());
  }

  [[nodiscard]] std::vector<std::pair<std::string, std::string>> passes(const DeviceName& device) const {
    std::vector<std::pair<std::string, std::string>> steps;
    lower(device, [&](std::string_view pass, const ir::Function& function) {
      steps.emplace_back(pass, ir::print(function).text);
    });
    return steps;
  }

  [[nodiscard]] tools::Plan plan(const Compiled* given) const {
    const auto chosen = code(given);
    const Unlocked unlocked;
    return tools::Plan(*chosen);
  }

  [[nodiscard]] tools::Estimate estimate(const tools::Plan& plan) const {
    return tools::estimate_work(plan, sized_);
  }

  [[nodiscard]] std::vector<passes::Proposal> propose(const passes::Settings& settings,
                                                      const tools::Estimate* known,
                                                      const std::vector<std::string>& ignored) const {
    const auto present = program_.code_with(settings);
    const Unlocked unlocked;
    passes::Exploration exploration{
        .sizes = known != nullptr ? known->sizes : estimate(tools::Plan(*present)).sizes,
        .ignored = {ignored.begin(), ignored.end()}};
    std::erase_if(exploration.sizes,
                  [&](const auto& size) { return size.first >= present->function.next_id; });
    passes::lower(present->function, present->target(), {.settings = settings, .exploration = &exploration});
    return std::move(exploration.proposals);
  }

  [[nodiscard]] std::vector<passes::Proposal> propose_for(const std::string& device) const {
    passes::Exploration exploration;
    for (const auto& [name, slot] : jit::dynamic_dimensions(*program_.inner))
      exploration.sizes[slot] = sized_.slots()[slot];
    const Unlocked unlocked;
    passes::lower(program_.inner->function, device::find_target(device), {.exploration = &exploration});
    return std::move(exploration.proposals);
  }

  [[nodiscard]] std::map<std::string, std::string> export_project(
      const std::vector<std::string>& targets) const {
    std::vector<jit::Tuning> tunings = program_.tunings;
    while (!tunings.empty() && tunings.back().code == program_.untuned) tunings.pop_back();
    const Unlocked unlocked;
    return tools::export_project(*program_.inner, tunings, targets);
  }

 private:
  [[nodiscard]] std::map<std::string, int64_t> values(const std::map<std::string, int>& slots) const {
    std::map<std::string, int64_t> all;
    for (const auto& [name, slot] : slots) all[name] = sized_.slots()[slot];
    return all;
  }
  [[nodiscard]] std::shared_ptr<const jit::Code> code(const Compiled* given) const {
    if (given == nullptr) return program_.code_for(sized_);
    if (&given->code->function != &program_.inner->function)
      throw ValueError("that code is of another program");
    return given->code;
  }

  void lower(const DeviceName& device, decltype(passes::Options::observer) observer) const {
    const auto chosen = device ? program_.untuned : code(nullptr);
    const Target target = device ? device::find_target(*device) : chosen->target();
    const Unlocked unlocked;
    passes::lower(chosen->function, target, {.settings = chosen->settings, .observer = std::move(observer)});
  }

  static void attach(jit::Call& call, const Arrays& results) {
    if (length(results) != call.result_count())
      throw TypeError(text("expected ", call.result_count(), " results, not ", results.size()));
    for (int i = 0; i < call.result_count(); ++i) {
      if (!numpy::is_array(results[i])) throw TypeError("a result must be a NumPy array");
      const ArrayRef array = numpy::view(results[i], "result");
      runtime::check_result("result", array, call.result_dtype(i), call.result_shape(i));
      call.set_result(i, const_cast<void*>(array.data));
    }
  }

  const Program& program_;
  std::vector<Argument> arguments_;
  nb::object owners_;
  jit::Call sized_;  // it never runs
};

}  // namespace

nb::object make_prepared_call(nb::object specialisation, std::span<const Argument> arguments,
                              nb::object owners) {
  return nb::cast(new PreparedCall(std::move(specialisation), arguments, std::move(owners)),
                  nb::rv_policy::take_ownership);
}

void bind_prepared_call(nb::module_& m) {
  using namespace nb::literals;
  nb::class_<PreparedCall>(m, "PreparedCall")
      .def_ro("specialisation", &PreparedCall::specialisation)
      .def_ro("program", &PreparedCall::handle)
      .def_prop_ro("written", &PreparedCall::written)
      .def_prop_ro("sizes", &PreparedCall::sizes)
      .def_prop_ro("integers", &PreparedCall::integers)
      .def_prop_ro("results", &PreparedCall::results)
      .def("run", &PreparedCall::run, "results"_a, "code"_a = nb::none(), "poison"_a = false)
      .def("interpret", &PreparedCall::interpret, "results"_a, "after"_a = nb::none(),
           "device"_a = nb::none())
      .def("interpret_plan", &PreparedCall::interpret_plan, "results"_a, "plan"_a)
      .def("passes", &PreparedCall::passes, "device"_a = nb::none())
      .def("plan", &PreparedCall::plan, "code"_a = nb::none())
      .def("estimate", &PreparedCall::estimate, "plan"_a)
      .def("propose", &PreparedCall::propose, "settings"_a, "estimate"_a = nb::none(),
           "ignored"_a = std::vector<std::string>())
      .def("propose_for", &PreparedCall::propose_for, "device"_a)
      .def("export", &PreparedCall::export_project, "targets"_a);
}

}  // namespace tilewright::bindings
