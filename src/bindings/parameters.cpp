#include "bindings/parameters.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace tilewright::bindings {

const Annotation& Contents::of(size_t position, nb::handle key) const {
  if (key && !fields.empty()) {
    const nb::handle found = PyDict_GetItem(positions.ptr(), key.ptr());
    position = found ? PyLong_AsSize_t(found.ptr()) : fields.size();
  }
  return position < fields.size() ? *fields[position] : *others;
}

const Contents* Annotation::contents_of(nb::handle container) const {
  if (containers.empty()) return nullptr;
  for (const nb::handle base : nb::borrow<nb::tuple>(Py_TYPE(container.ptr())->tp_mro)) {
    for (const Contents& contents : containers) {
      if (contents.type.is(base)) return &contents;
    }
  }
  return nullptr;
}

Parameters::Parameters(nb::handle tracer) {
  Annotation& plain = annotations_.emplace_back();
  plain.dynamic.unnamed =
      PySequence_Contains(nb::object(tracer.attr("dynamic")).ptr(), nb::str("...").ptr()) > 0;
  plain.plain = &plain;
  Annotation& fixed = annotations_.emplace_back();
  fixed.plain = &fixed;
  const nb::object no_default = nb::module_::import_("inspect").attr("Parameter").attr("empty");
  Known known;
  for (const nb::handle description : tracer.attr("parameters")) {
    const nb::object name = description.attr("name");
    const nb::object fallback = description.attr("default");
    parameters_.push_back({.name = nb::cast<std::string>(name),
                           .keyword = nb::cast<bool>(description.attr("keyword")) ? name.ptr() : nullptr,
                           .fallback = fallback.is(no_default) ? nullptr : fallback.ptr(),
                           .positional = nb::cast<bool>(description.attr("positional")),
                           .annotation = read(description, known)});
  }
}

const Annotation* Parameters::read(nb::handle description, Known& known) {
  if (description.is_none()) return &annotations_.front();
  if (const auto found = known.find(description.ptr()); found != known.end()) return found->second;
  Annotation& annotation = annotations_.emplace_back();
  known[description.ptr()] = &annotation;
  const auto kind = nb::cast<std::string>(description.attr("kind"));
  if (kind == "Int") annotation.scalar = Annotation::Scalar::Integer;
  if (kind == "Float") annotation.scalar = Annotation::Scalar::Float;
  annotation.optional = nb::cast<bool>(description.attr("optional"));
  annotation.dynamic = {nb::cast<std::vector<bool>>(description.attr("dynamic_axes")),
                        nb::cast<int>(description.attr("ellipsis")),
                        nb::cast<bool>(description.attr("dynamic_ellipsis"))};
  annotation.plain = &annotations_[nb::len(nb::object(description.attr("dynamic"))) == 0 ? 1 : 0];
  for (const auto [type, inner] : nb::cast<nb::dict>(description.attr("containers"))) {
    Contents contents{.type = type, .others = read(nb::object(inner.attr("others")), known)};
    for (const auto [key, field] : nb::cast<nb::dict>(inner.attr("fields"))) {
      contents.positions[key] = contents.fields.size();
      contents.fields.push_back(read(field, known));
    }
    annotation.containers.push_back(std::move(contents));
  }
  return &annotation;
}

}  // namespace tilewright::bindings
