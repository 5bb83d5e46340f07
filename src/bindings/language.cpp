#include "bindings/language.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings/numpy.h"
#include "bindings/program.h"
#include "frontend/operation.h"
#include "ir/index.h"
#include "tilewright/tilewright.h"

namespace tilewright::bindings {
namespace {

using In = const Tensor&;
using Function1 = Tensor(In);
using Function2 = Tensor(In, In);
using Mask = const std::optional<Tensor>&;
using AxisList = const std::optional<std::vector<int>>&;

template <class Function>
using Table = std::initializer_list<std::pair<const char*, Function*>>;

template <class Function>
void define(nb::module_& m, Table<Function> table) {
  for (const auto& [name, function] : table) m.def(name, function);
}

Axes axes(AxisList list) { return list ? Axes(*list) : Axes(); }

// For the annotations of a kernel that is inlined. Dynamic sizes are compared at each call.
void require_size(std::string_view kernel, std::string_view parameter, In x, int axis, const Index& size) {
  const auto otherwise = frontend::say("argument '", parameter, "' has shape ", x.shape(), ", but its axis ",
                                       axis, " must be ", size);
  frontend::Operation(kernel, {x}).match({x.shape().at(axis)}, {size}, otherwise);
}

void bind_indices(nb::module_& m) {
  nb::class_<Index>(m, "Index")
      .def(nb::init<int64_t>())
      .def("constant", &Index::constant)
      .def("distance", [](const Index& a, const Index& b) { return (a - b).constant(); })
      .def("__str__", [](const Index& index) { return to_string(index); });
  nb::class_<Slice>(m, "Slice").def(nb::init<std::optional<Index>, std::optional<Index>, int64_t>());
  nb::class_<IndexTensor>(m, "IndexTensor").def(nb::init<In>());
  nb::class_<NewAxis>(m, "NewAxis").def(nb::init<>());
  nb::class_<Ellipsis>(m, "Ellipsis").def(nb::init<>());
}

void bind_values(nb::module_& m) {
  nb::class_<Tensor>(m, "Value")
      .def(nb::init<bool>())
      .def(nb::init<int64_t>())
      .def(nb::init<double>())
      .def(nb::init<const Index&>())
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("weak", [](In x) { return frontend::handle(x).weak; })
      // Equal for copies of one Tensor, as long as one of them lives.
      .def_prop_ro("address", [](In x) { return reinterpret_cast<uintptr_t>(&frontend::handle(x)); })
      .def_prop_rw("name", &Tensor::name, &Tensor::set_name);
  m.def("subscript", [](In x, const std::vector<Subscript>& subscripts) { return x[subscripts]; });
  m.def("astype", [](In x, DType dtype) { return x.astype(dtype); });
  m.def("assign", assign);
  m.def("update", update);
  m.def("require_size", require_size);
}

void bind_builder(nb::module_& m) {
  using Dims = std::vector<std::pair<std::string, std::optional<int64_t>>>;

  nb::class_<Builder>(m, "Builder")
      .def(nb::init<std::string>())
      .def("argument",
           [](Builder& builder, const std::string& name, DType dtype, const Dims& dims,
              std::optional<int> unit_axis) {
             std::vector<Dim> shape;
             for (const auto& [dim, size] : dims) shape.emplace_back(dim, size);
             return builder.argument(name, dtype, shape, unit_axis);
           })
      .def("integer_argument", &Builder::integer_argument)
      .def("float_argument", &Builder::float_argument)
      .def("scalar", &Builder::scalar)
      .def("empty", &Builder::empty)
      .def("full", &Builder::full)
      .def("arange", nb::overload_cast<In, In, In, std::optional<DType>>(&Builder::arange))
      .def("set_tile", &Builder::set_tile)
      .def_prop_rw("label", &Builder::label, &Builder::set_label)
      .def("set_location",
           [](Builder& builder, std::string file, int line) {
             builder.set_locator([location = SourceLocation{std::move(file), line}] { return location; });
           })
      .def("finish", [](Builder& builder, const std::vector<Tensor>& results) {
        return Program(builder.finish(results));
      });
}

void bind_elementwise(nb::module_& m) {
  define<Function2>(m, {{"add", [](In a, In b) { return a + b; }},
                        {"subtract", [](In a, In b) { return a - b; }},
                        {"multiply", [](In a, In b) { return a * b; }},
                        {"divide", [](In a, In b) { return a / b; }},
                        {"remainder", [](In a, In b) { return a % b; }},
                        {"bitwise_and", [](In a, In b) { return a & b; }},
                        {"bitwise_or", [](In a, In b) { return a | b; }},
                        {"bitwise_xor", [](In a, In b) { return a ^ b; }},
                        {"left_shift", [](In a, In b) { return a << b; }},
                        {"right_shift", [](In a, In b) { return a >> b; }},
                        {"equal", [](In a, In b) { return a == b; }},
                        {"not_equal", [](In a, In b) { return a != b; }},
                        {"less", [](In a, In b) { return a < b; }},
                        {"less_equal", [](In a, In b) { return a <= b; }},
                        {"greater", [](In a, In b) { return a > b; }},
                        {"greater_equal", [](In a, In b) { return a >= b; }},
                        {"floor_divide", floor_divide},
                        {"power", power}});
  define<Function1>(
      m, {{"negative", [](In x) { return -x; }}, {"invert", [](In x) { return ~x; }}, {"copy", copy}});
  nb::module_ functions = m.def_submodule("functions");
#define TW_FUNCTION(name, arity, ...) functions.def(#name, static_cast<Function##arity*>(name));
#include "tilewright/functions.def"
  m.def("gelu", gelu);
  m.def("clip", clip);
  m.def("where", where);
  m.def("bitcast", bitcast);
  m.def("reinterpret", reinterpret);
}

void bind_reductions(nb::module_& m) {
  const Table<Tensor(In, const ReduceOptions&)> reductions = {
      {"sum", sum}, {"mean", mean},     {"logsumexp", logsumexp}, {"max", max},
      {"min", min}, {"argmax", argmax}, {"argmin", argmin},       {"prod", prod}};
  for (const auto& [name, function] : reductions) {
    m.def(name, [reduce = function](In x, AxisList axis, bool keepdims, Mask where) {
      return reduce(x, {axes(axis), keepdims, where});
    });
  }
  m.def("softmax", [](In x, AxisList axis, Mask where) { return softmax(x, axes(axis), where); });
  m.def("log_softmax", [](In x, AxisList axis, Mask where) { return log_softmax(x, axes(axis), where); });
  for (const auto& [name, function] : {std::pair("var", &variance), std::pair("std", &standard_deviation)}) {
    m.def(name, [reduce = function](In x, AxisList axis, bool keepdims, Mask where, double ddof) {
      return reduce(x, {axes(axis), keepdims, where}, ddof);
    });
  }
  m.def("topk", [](In x, int64_t k, int axis, bool sorted, Mask where, bool largest) {
    const auto [values, indices] = topk(x, k, {axis, sorted, where, largest});
    return std::pair(values, indices);
  });
  define<Tensor(In, std::optional<int>)>(
      m, {{"cumsum", cumsum}, {"cumprod", cumprod}, {"cummax", cummax}, {"cummin", cummin}});
  m.def("sort", sort);
  m.def("argsort", argsort);
  m.def("matmul", matmul);
  m.def("einsum", einsum);
}

void bind_shapes(nb::module_& m) {
  m.def("transpose", [](In x, AxisList order) { return transpose(x, axes(order)); });
  m.def("squeeze", [](In x, AxisList axis) { return squeeze(x, axes(axis)); });
  m.def("expand_dims", [](In x, AxisList axis) { return expand_dims(x, axes(axis)); });
  m.def("swapaxes", swapaxes);
  m.def("split", nb::overload_cast<In, int64_t, int>(split));
  m.def("split", nb::overload_cast<In, const std::vector<Index>&, int>(split));
  m.def("reshape", reshape);
  m.def("broadcast_to", broadcast_to);
  m.def("concatenate", concatenate);
  m.def("stack", stack);
  m.def("repeat", repeat);
  m.def("full_like", full_like);
  m.def("roll", roll);
  m.def("sliding_window_view", sliding_window_view);
  m.def("tril", tril);
  m.def("triu", triu);
  nb::class_<Padding>(m, "Padding").def(nb::init<Index, Index, In, In>());
  m.def("pad", pad);
}

void bind_random(nb::module_& m) {
  nb::class_<RandomStream>(m, "RandomStream").def(nb::init<In, In>());
  m.def("random_bits", random_bits);
  m.def("random_uniform", random_uniform);
  m.def("random_normal", random_normal);
  m.def("random_integers", random_integers);
}

void bind_indexing(nb::module_& m) {
  m.def("take", take);
  m.def("take_along_axis", take_along_axis);
  m.def("put", put);
  m.def("add_at", add_at);
  m.def("bincount", bincount);
  m.def("searchsorted", searchsorted);
}

}  // namespace

void bind_language(nb::module_& m) {
  bind_indices(m);
  bind_values(m);
  bind_builder(m);
  bind_elementwise(m);
  bind_reductions(m);
  bind_shapes(m);
  bind_indexing(m);
  bind_random(m);
}

}  // namespace tilewright::bindings
