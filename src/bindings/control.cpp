#include "bindings/control.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "frontend/subroutine.h"
#include "tilewright/control.h"
#include "tilewright/error.h"

namespace tilewright::bindings {
namespace {

namespace nb = nanobind;

// A Loop or a Branch acts when it is destroyed, which cannot wait for Python: a traceback may hold it.
template <class Control>
class Closable {
 public:
  template <class... Arguments>
  explicit Closable(Builder& builder, const Arguments&... arguments)
      : control_(std::in_place, builder, arguments...) {}

  Control* operator->() {
    if (!control_) throw InternalError("a loop or a branch was used after its end");
    return &*control_;
  }
  void close() { control_.reset(); }

 private:
  std::optional<Control> control_;
};

template <class Control>
nb::class_<Closable<Control>> bind(nb::module_& m, const char* name) {
  return nb::class_<Closable<Control>>(m, name)
      .def("close", &Closable<Control>::close)
      .def("trace", [](Closable<Control>& control, Variables variables) {
        const bool more = control->trace(variables);
        return std::pair(more, std::move(variables));
      });
}

}  // namespace

void bind_control(nb::module_& m) {
  using Builds = nb::keep_alive<1, 2>;
  nb::class_<Range>(m, "Range").def(nb::init<Index, Index, int64_t, bool>());
  bind<Loop>(m, "Loop")
      .def(nb::init<Builder&, const Range&>(), Builds())
      .def(nb::init<Builder&>(), Builds())
      .def_prop_ro("index", [](Closable<Loop>& loop) { return loop->index(); })
      .def("leave_if", [](Closable<Loop>& loop, const Tensor& condition, const Variables& variables) {
        loop->leave_if(condition, variables);
      });
  bind<Branch>(m, "Branch")
      .def(nb::init<Builder&, const Tensor&>(), Builds())
      .def_prop_ro("holds", [](Closable<Branch>& branch) { return branch->holds(); });
  using frontend::Subroutine;
  nb::class_<Subroutine>(m, "Subroutine")
      .def(nb::init<Builder&, const std::string&>(), Builds())
      .def("parameter", &Subroutine::parameter)
      .def("integer_parameter", &Subroutine::integer_parameter)
      .def("finish", &Subroutine::finish)
      .def("close", &Subroutine::close)
      .def_prop_ro("is_in_scope", &Subroutine::is_in_scope)
      .def("can_call", &Subroutine::can_call)
      .def("call", &Subroutine::call);
  m.def("argument_kind", frontend::argument_kind);
  m.def("can_be_parameter", frontend::can_be_parameter);

  m.def("to_index", to_index);
  m.def("require", require);
}

}  // namespace tilewright::bindings
