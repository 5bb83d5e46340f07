#include "bindings/plan.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "tools/work.h"

namespace tilewright::bindings {

void bind_plan(nb::module_& m) {
  using namespace passes;
  using namespace tools;
  nb::class_<ir::Location>(m, "Location")
      .def_ro("file", &ir::Location::file)
      .def_ro("line", &ir::Location::line);
  nb::class_<ir::Origin>(m, "Origin")
      .def_ro("name", &ir::Origin::name)
      .def_ro("kind", &ir::Origin::kind)
      .def_ro("location", &ir::Origin::location)
      .def_ro("label", &ir::Origin::label);
  nb::class_<SourcedText>(m, "Listing")
      .def_ro("text", &SourcedText::text)
      .def_ro("locations", &SourcedText::locations);
  nb::class_<MemberNote>(m, "Member")
      .def_ro("origin", &MemberNote::origin)
      .def_ro("inlined", &MemberNote::inlined)
      .def_ro("why_stored", &MemberNote::why_stored);
  nb::class_<TileNote>(m, "Tile")
      .def_ro("axis", &TileNote::axis)
      .def_ro("extent", &TileNote::extent)
      .def_ro("size", &TileNote::size)
      .def_ro("role", &TileNote::role);
  nb::class_<GroupNote>(m, "Group")
      .def_ro("key", &GroupNote::key)
      .def_ro("members", &GroupNote::members)
      .def_ro("tiles", &GroupNote::tiles)
      .def_ro("products", &GroupNote::products)
      .def_ro("masks", &GroupNote::masks)
      .def_ro("condition", &GroupNote::condition)
      .def_ro("band", &GroupNote::band)
      .def_ro("tuned", &GroupNote::tuned);
  nb::class_<Stage>(m, "Stage")
      .def_ro("name", &Stage::name)
      .def_ro("location", &Stage::location)
      .def_ro("groups", &Stage::groups)
      .def_ro("parent", &Stage::parent)
      .def_ro("graph", &Stage::graph)
      .def_ro("waits", &Stage::waits);
  nb::class_<Plan>(m, "Plan")
      .def_prop_ro("name", [](const Plan& plan) { return plan.lowered.name; })
      .def_prop_ro("target", [](const Plan& plan) { return plan.target.name; })
      .def_ro("tuned", &Plan::tuned)
      .def_ro("stages", &Plan::stages)
      .def_ro("groups", &Plan::groups)
      .def_ro("tensor_ir", &Plan::tensor_ir)
      .def_ro("tile_ir", &Plan::tile_ir)
      .def_ro("code", &Plan::code);
  nb::class_<Work>(m, "Work")
      .def_ro("known", &Work::known)
      .def_ro("tasks", &Work::tasks)
      .def_ro("may_skip", &Work::may_skip)
      .def_ro("products", &Work::products)
      .def_ro("arithmetic", &Work::arithmetic)
      .def_ro("bytes", &Work::bytes)
      .def_ro("scratch", &Work::scratch);
  nb::class_<Estimate>(m, "Estimate")
      .def_ro("stages", &Estimate::stages)
      .def_ro("workspace", &Estimate::workspace)
      .def_ro("workspace_known", &Estimate::workspace_known);
}

}  // namespace tilewright::bindings
