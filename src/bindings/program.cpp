#include "bindings/program.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "backends/device/targets.h"
#include "bindings/gil.h"
#include "bindings/numpy.h"
#include "ir/print.h"
#include "jit/fingerprint.h"
#include "tools/cuda_export.h"

namespace tilewright::bindings {
namespace {

using passes::Proposal;
using passes::Setting;
using Ranges = std::map<std::string, std::pair<int64_t, int64_t>>;

void set_tunings(Program& program, const std::vector<std::pair<Ranges, passes::Settings>>& tunings) {
  std::map<std::string, int> slots = jit::dynamic_dimensions(*program.inner);
  slots.merge(jit::integer_arguments(*program.inner));
  std::vector<jit::Tuning> all;
  for (const auto& [ranges, settings] : tunings) {
    jit::Tuning& tuning = all.emplace_back();
    tuning.code = settings.empty() ? program.untuned : program.code_with(settings);
    for (const auto& [name, slot] : slots) {
      if (const auto range = ranges.find(name); range != ranges.end())
        tuning.sizes.push_back({slot, range->second.first, range->second.second});
    }
  }
  program.tunings = std::move(all);
}

std::vector<std::pair<DType, std::vector<std::string>>> result_formulas(const Program& program) {
  std::map<int, std::string> spellings;  // by slot
  for (const runtime::Parameter& parameter : program.inner->signature.parameters) {
    const std::string argument = text("given[", nb::repr(nb::cast(parameter.name)).c_str(), "]");
    spellings.try_emplace(parameter.slot, argument);
    for (int axis = 0; axis < length(parameter.dims); ++axis)
      spellings.try_emplace(parameter.dims[axis].size_slot, text(argument, ".shape[", axis, "]"));
  }
  std::vector<std::pair<DType, std::vector<std::string>>> all;
  for (const ir::Value& result : program.inner->function.results) {
    std::vector<std::string>& sizes = all.emplace_back(result->dtype, 0).second;
    for (const Index& size : result->shape)
      sizes.push_back(ir::format(size, ir::Syntax::Python,
                                 [&](const ir::Atom& symbol) { return spellings.at(symbol.id); }));
  }
  return all;
}

}  // namespace

std::shared_ptr<const jit::Code> Program::code_with(passes::Settings settings) const {
  struct Owner {
    Owner(std::shared_ptr<const jit::Program> shared, passes::Settings settings)
        : program(std::move(shared)), code(program->function, program->signature, std::move(settings)) {}
    std::shared_ptr<const jit::Program> program;
    jit::Code code;
  };
  const auto owner = std::make_shared<const Owner>(inner, std::move(settings));
  return {owner, &owner->code};
}

std::vector<std::string> Program::written() const {
  std::vector<std::string> names;
  for (const runtime::Parameter& parameter : inner->signature.parameters) {
    if (parameter.written) names.push_back(parameter.name);
  }
  return names;
}

void bind_program(nb::module_& m) {
  nb::class_<Setting>(m, "Setting")
      .def(nb::init<std::vector<int64_t>, std::vector<int>, std::vector<int>, std::vector<std::string>, int,
                    int>(),
           nb::arg("blocks"), nb::arg("parallel"), nb::arg("order"), nb::arg("forms"), nb::arg("split"),
           nb::arg("tasks_per_worker"))
      .def_ro("blocks", &Setting::blocks)
      .def_ro("parallel", &Setting::parallel)
      .def_ro("order", &Setting::order)
      .def_ro("forms", &Setting::forms)
      .def_ro("split", &Setting::split)
      .def_ro("tasks_per_worker", &Setting::tasks_per_worker);
  nb::class_<Proposal>(m, "Proposal")
      .def_ro("key", &Proposal::key)
      .def_ro("setting", &Proposal::setting)
      .def_ro("present", &Proposal::present)
      .def_ro("ratio", &Proposal::ratio)
      .def_ro("distant", &Proposal::distant);
  nb::class_<Program>(m, "Program")
      .def("fingerprint", [](const Program& program) { return jit::fingerprint(program.inner->function); })
      .def_prop_ro("written", &Program::written)
      .def_prop_ro("checked", [](const Program& program) { return program.inner->checked; })
      .def("result_formulas", result_formulas)
      .def("tensor_ir", [](const Program& program) { return ir::print(program.inner->function).text; })
      .def("set_tunings", set_tunings)
      .def("export_cuda",
           [](const Program& program, const passes::Settings& settings, const std::string& suffix) {
             const Unlocked unlocked;
             auto [library, module, files] = tools::export_cuda_project(*program.inner, settings, suffix);
             return std::tuple(library, module, files);
           })
      .def("emit", [](const Program& program, const std::string& name) {
        const Target& target = device::find_target(name);
        const Unlocked unlocked;
        return program.untuned->source(target);
      });
  nb::class_<Compiled>(m, "Code").def(
      "__init__",
      [](Compiled* self, const Program& program, passes::Settings settings, nb::handle stop) {
        auto code = program.code_with(std::move(settings));
        {
          const InterruptWhen condition(stop);
          const Unlocked unlocked;
          static_cast<void>(code->entry());
        }
        new (self) Compiled{std::move(code)};
      },
      nb::arg("program"), nb::arg("settings"), nb::arg("stop").none() = nb::none());
}

}  // namespace tilewright::bindings
