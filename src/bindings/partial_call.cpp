#include "bindings/partial_call.h"

#include <map>

#include "bindings/dispatcher.h"
#include "bindings/kernel_type.h"
#include "bindings/tensor_watch.h"
#include "runtime/partial_binding.h"

namespace tilewright::bindings {
namespace {

// The bound arguments, checked against one specialisation.
struct Variant {
  Variant(const Specialisations::Entry& entry, const Arguments& whole, const std::vector<bool>& is_bound,
          const TensorWatch& watch)
      : specialisation(entry), binding(entry->program.inner->signature, whole.run_time(), is_bound) {
    std::unordered_set<PyObject*> tensors;
    for (size_t i = 0; i < is_bound.size(); ++i) {
      if (is_bound[i] && binding.signature.parameters[i].written) tensors.insert(whole.source(i).ptr());
    }
    written = watch.versioned(tensors);
  }

  std::weak_ptr<Specialisation> specialisation;  // the kernel decides how long it lasts
  runtime::PartialBinding binding;
  std::vector<int> written;  // as the watch numbers them
};

// It lasts until a bound tensor changes.
struct Checked {
  TensorWatch watch;
  std::map<std::string, std::shared_ptr<const Variant>, std::less<>> variants;  // by the key of the rest
};

// The GIL guards it. Whatever is unusual, mistakes included, it leaves to a plain call.
class PartialCall {
 public:
  // `bound` has values by name, in containers that nobody else holds, and `tensors` all those within them.
  PartialCall(nb::object kernel, nb::dict bound, nb::tuple tensors)
      : kernel_(std::move(kernel)),
        bound_(std::move(bound)),
        tensors_(std::move(tensors)),
        dispatcher_(dispatcher_of(kernel_)) {
    std::vector<Parameter> given;
    nb::list values;
    for (const Parameter& parameter : dispatcher_.parameters()) {
      const nb::handle value =
          values_.emplace_back(PyDict_GetItemString(bound_.ptr(), parameter.name.c_str()));
      (value ? given : open_).push_back(parameter);
      if (value) values.append(value);
    }
    for (const nb::handle tensor : tensors_) has_torch_ = has_torch_ || !numpy::is_array(tensor);
    const Torch* torch = Torch::loaded();
    if (!torch || !torch->must_see(std::array{tensors_.ptr()})) {
      const Arguments refuses_what_no_call_takes(given, values, Reading::Layouts);
    }
  }

  // NotImplemented if it has done nothing.
  nb::object run(const nb::tuple& args, const nb::dict& kwargs) {
    PyObject* const* positional = PySequence_Fast_ITEMS(args.ptr());
    if (kwargs.empty()) return dispatch({positional, args.size(), nullptr});
    std::vector<PyObject*> values(positional, positional + args.size());
    for (const auto [name, value] : kwargs) values.push_back(value.ptr());
    return dispatch({values.data(), args.size(), nb::tuple(nb::handle(kwargs)).ptr()});
  }

  // There is no tp_clear: a cycle through it also passes through a container that has one.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const PartialCall& call = *nb::inst_ptr<PartialCall>(self);
    Py_VISIT(call.kernel_.ptr());
    Py_VISIT(call.bound_.ptr());
    Py_VISIT(call.tensors_.ptr());
    return 0;
  }

 private:
  static nb::object declined() { return nb::borrow(Py_NotImplemented); }

  nb::object dispatch(const PythonArguments& passed) {
    const Torch* torch = Torch::loaded();
    if (is_tracing() || (torch && torch->must_see(passed.all(), has_torch_))) return declined();
    std::optional<Arguments> rest;
    try {
      rest.emplace(dispatcher_.name(), open_, passed, Reading::Memory);
    } catch (const Error&) {
      return declined();
    }
    // The watch comes last, since guards may run Python, which could change a tensor.
    if (const std::shared_ptr<Checked> checked = checked_) {
      const auto found = checked->variants.find(rest->key());
      const std::shared_ptr<const Variant> variant =
          found == checked->variants.end() ? nullptr : found->second;
      const Specialisations::Entry entry = variant ? variant->specialisation.lock() : nullptr;
      const bool is_usable = entry && dispatcher_.specialisations().can_use(*entry);
      if (checked->watch.holds())
        return is_usable ? finish(*entry, *variant, checked->watch, *rest) : run_first(*checked, *rest);
      checked_.reset();
    }
    auto watch = TensorWatch::over(tensors_);
    if (!watch) return declined();
    const auto checked = checked_ = std::make_shared<Checked>(Checked{std::move(*watch), {}});
    return run_first(*checked, *rest);
  }

  nb::object run_first(Checked& checked, const Arguments& rest) {
    nb::list values;
    const nb::list others = rest.values();
    size_t next = 0;
    for (const nb::handle value : values_) values.append(value ? value : nb::object(others[next++]));

    const auto use = [&](const Specialisations::Entry& entry, const Arguments& whole) {
      std::vector<bool> is_bound(whole.run_time().size());
      for (size_t i = 0; i < is_bound.size(); ++i) is_bound[i] = values_[whole.parameter_of(i)].is_valid();
      const auto variant = std::make_shared<const Variant>(entry, whole, is_bound, checked.watch);
      // Another thread, or the trace, may have changed an argument since it was first read.
      if (key_of_rest(whole) != rest.key() || !checked.watch.holds()) return declined();
      std::erase_if(checked.variants, [](const auto& row) { return row.second->specialisation.expired(); });
      checked.variants.insert_or_assign(std::string(rest.key()), variant);
      return finish(*entry, *variant, checked.watch, rest);
    };
    const Arguments whole(dispatcher_.parameters(), values, Reading::Memory);
    if (const auto entry = dispatcher_.specialisations().find(whole.key())) return use(entry, whole);
    return dispatcher_.specialise(whole, use);
  }

  [[nodiscard]] std::string key_of_rest(const Arguments& whole) const {
    std::string key;
    for (int i = 0; i < length(values_); ++i) {
      if (!values_[i]) key += whole.key(i);
    }
    return key;
  }

  [[nodiscard]] nb::object finish(const Specialisation& specialisation, const Variant& variant,
                                  const TensorWatch& watch, const Arguments& rest) const {
    std::optional<jit::Call> call;
    try {
      call.emplace(*specialisation.program.inner, variant.binding, rest.run_time());
    } catch (const Error&) {
      return declined();
    }
    watch.mark_written(variant.written);
    const runtime::PartialBinding& binding = variant.binding;
    for (size_t i = 0; rest.torch() && i < binding.open.size(); ++i) {
      const bool is_written = binding.signature.parameters[binding.open[i].parameter].written;
      if (is_written && rest.torch()->is_tensor(rest.source(i))) rest.torch()->mark_written(rest.source(i));
    }
    return bindings::run(specialisation, *call, has_torch_ ? Torch::loaded() : rest.torch(), Action::Run);
  }

  nb::object kernel_;
  nb::dict bound_;
  nb::tuple tensors_;
  Dispatcher& dispatcher_;
  std::vector<nb::handle> values_;  // by parameter; null if it is open
  std::vector<Parameter> open_;
  bool has_torch_ = false;
  std::shared_ptr<Checked> checked_;
};

}  // namespace

void bind_partial_call(nb::module_& m) {
  static const PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(PartialCall::traverse)}, {}};
  nb::class_<PartialCall>(m, "PartialCall", nb::type_slots(slots))
      .def(nb::init<nb::object, nb::dict, nb::tuple>())
      .def("run", &PartialCall::run);
}

}  // namespace tilewright::bindings
