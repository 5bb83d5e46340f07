#include "bindings/trees.h"

#include <structmember.h>

#include "bindings/gil.h"
#include "bindings/torch.h"

namespace tilewright::bindings {
namespace {

// Never destroyed: Python is gone by then.
nb::handle default_dict_type;
nb::handle enum_type;
nb::handle fields_name;
nb::handle struct_sequence_name;

PyTypeObject* as_type(nb::handle type) { return reinterpret_cast<PyTypeObject*>(type.ptr()); }
bool is_heap_type(PyTypeObject* type) { return PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0; }

bool is_dataclass(PyTypeObject* type) {
  if (!is_heap_type(type) || !_PyType_Lookup(type, fields_name.ptr())) return false;
  if (PyType_IsSubtype(type, as_type(enum_type))) return false;
  while (is_heap_type(type)) type = type->tp_base;
  return type == &PyBaseObject_Type;
}

Container container_by_type(nb::handle value) {
  PyObject* object = value.ptr();
  if (PyTuple_Check(object) || PyList_CheckExact(object)) return Container::Sequence;
  if (PyDict_Check(object)) {
    const bool is_known =
        PyDict_CheckExact(object) || PyODict_CheckExact(object) || value.type().is(default_dict_type);
    return is_known ? Container::Dict : Container::No;
  }
  return is_dataclass(Py_TYPE(object)) ? Container::Dataclass : Container::No;
}

bool holds_tensor(nb::handle value) {
  const Torch* torch = Torch::loaded();
  const nb::object traced = import_module("tilewright.language.tracing").attr("Traced");
  return any_leaf(value, [&](nb::handle leaf) {
    return numpy::is_array(leaf) || (torch && torch->is_tensor(leaf)) ||
           PyObject_TypeCheck(leaf.ptr(), as_type(traced));
  });
}

void append_entries(nb::handle dict, Items& items) {
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &key, &value);)
    items.push_back({nb::borrow(key), nb::borrow(value)});
}

const PyMemberDef* slot_named(PyTypeObject* type, nb::handle name) {
  PyObject* found = _PyType_Lookup(type, name.ptr());
  if (!found || !Py_IS_TYPE(found, &PyMemberDescr_Type) || !PyType_IsSubtype(type, PyDescr_TYPE(found)))
    return nullptr;
  const PyMemberDef* slot = reinterpret_cast<PyMemberDescrObject*>(found)->d_member;
  return slot->type == T_OBJECT_EX ? slot : nullptr;
}

// The fields come first and in their own order, since a class sorts its slots.
void append_slots(nb::handle instance, Items& items) {
  PyTypeObject* type = Py_TYPE(instance.ptr());
  std::vector<const PyMemberDef*> left;
  for (PyTypeObject* base = type; is_heap_type(base); base = base->tp_base) {
    for (const PyMemberDef* slot = base->tp_members; slot && slot->name; ++slot) {
      if (slot->type == T_OBJECT_EX) left.push_back(slot);
    }
  }
  const auto append = [&](nb::handle name, const PyMemberDef& slot) {
    PyObject* value = *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(instance.ptr()) + slot.offset);
    if (value) items.push_back({nb::borrow(name), nb::borrow(value)});
  };
  PyObject* fields = _PyType_Lookup(type, fields_name.ptr());
  PyObject* name = nullptr;
  for (Py_ssize_t position = 0; fields && !left.empty() && PyDict_Next(fields, &position, &name, nullptr);) {
    const PyMemberDef* slot = slot_named(type, name);
    if (slot && std::erase(left, slot) > 0) append(name, *slot);
  }
  for (const PyMemberDef* slot : left) {
    const nb::object other = checked(PyUnicode_InternFromString(slot->name));
    if (slot_named(type, other) == slot) append(other, *slot);  // or else a subclass hides it
  }
}

class Search {
 public:
  explicit Search(const std::function<bool(nb::handle)>& predicate) : predicate_(predicate) {}

  bool finds(nb::handle value, int depth) {
    const Container container = container_by_type(value);
    if (container == Container::No) return predicate_(value);
    const size_t first = items_.size();
    append_items(value, container, items_);
    const size_t end = items_.size();
    count_ += depth < kMaxDepth ? end - first : kMaxItems + 1;
    for (size_t i = first; i < end && count_ <= kMaxItems; ++i) {
      if (finds(items_[i].value, depth + 1)) return true;
    }
    items_.resize(first);
    return false;
  }

 private:
  const std::function<bool(nb::handle)>& predicate_;
  Items items_;
  size_t count_ = 0;
};

void check_status(int status) {
  if (status < 0) throw nb::python_error();
}

nb::object make_dataclass(PyTypeObject* type, const nb::tuple& names, const nb::tuple& values) {
  nb::object made = checked(PyBaseObject_Type.tp_new(type, nb::tuple().ptr(), nullptr));
  for (size_t i = 0; i < names.size(); ++i) {
    const nb::object name = names[i];
    const nb::object value = values[i];
    if (slot_named(type, name)) {
      check_status(PyObject_GenericSetAttr(made.ptr(), name.ptr(), value.ptr()));
    } else {
      checked(PyObject_GenericGetDict(made.ptr(), nullptr))[name] = value;
    }
  }
  return made;
}

nb::object make_container(nb::handle kind, const nb::tuple& keys, nb::tuple values, nb::handle given) {
  PyTypeObject* type = as_type(kind);
  if (type == &PyTuple_Type) return values;
  if (type == &PyList_Type) return checked(PySequence_List(values.ptr()));
  if (PyType_IsSubtype(type, &PyTuple_Type)) {
    // A struct sequence, such as the result of torch.max, has more to set up than its items.
    if (_PyType_Lookup(type, struct_sequence_name.ptr())) return call_python(kind, values);
    return checked(PyTuple_Type.tp_new(type, nb::make_tuple(values).ptr(), nullptr));
  }
  if (!PyType_IsSubtype(type, &PyDict_Type)) return make_dataclass(type, keys, values);
  nb::object made = checked(PyObject_Call(kind.ptr(), given.ptr(), nullptr));
  for (size_t i = 0; i < keys.size(); ++i) made[nb::object(keys[i])] = values[i];
  return made;
}

nb::object rebuild(nb::handle structure, nb::handle leaves, Py_ssize_t& next) {
  const auto field = [&](int position) { return nb::handle(PyTuple_GET_ITEM(structure.ptr(), position)); };
  const nb::handle kind = field(0);
  const nb::handle children = field(2);
  const nb::handle given = field(3);
  if (kind.is_none()) {
    if (PyTuple_GET_SIZE(given.ptr()) > 0) return nb::borrow(PyTuple_GET_ITEM(given.ptr(), 0));
    if (next == PyTuple_GET_SIZE(leaves.ptr())) throw ValueError("there are too few leaves");
    return nb::borrow(PyTuple_GET_ITEM(leaves.ptr(), next++));
  }
  auto values = nb::borrow<nb::tuple>(checked(PyTuple_New(PyTuple_GET_SIZE(children.ptr()))));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(children.ptr()); ++i) {
    nb::object child = rebuild(PyTuple_GET_ITEM(children.ptr(), i), leaves, next);
    PyTuple_SET_ITEM(values.ptr(), i, child.release().ptr());
  }
  return make_container(kind, nb::borrow<nb::tuple>(field(1)), std::move(values), given);
}

nb::object open_container(nb::handle value) {
  const Container container = container_of(value);
  if (container == Container::No) return nb::none();
  Items items;
  append_items(value, container, items);
  nb::list keys;
  nb::list values;
  for (const Item& item : items) {
    if (item.key) keys.append(item.key);
    values.append(item.value);
  }
  const nb::object factory = default_factory(value);
  return nb::make_tuple(nb::tuple(keys), nb::tuple(values), factory ? nb::make_tuple(factory) : nb::tuple());
}

}  // namespace

Container container_of(nb::handle value) {
  const Container container = container_by_type(value);
  const bool is_function =
      container == Container::Dataclass && PyCallable_Check(value.ptr()) && !holds_tensor(value);
  return is_function ? Container::No : container;
}

void append_items(nb::handle value, Container container, Items& items) {
  PyObject* object = value.ptr();
  if (container == Container::Sequence) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i)
      items.push_back({{}, nb::borrow(PySequence_Fast_GET_ITEM(object, i))});
  } else if (container == Container::Dataclass) {
    append_slots(value, items);
    if (Py_TYPE(object)->tp_dictoffset != 0)
      append_entries(checked(PyObject_GenericGetDict(object, nullptr)), items);
  } else if (PyODict_CheckExact(object)) {  // its order is not that of the dict beneath
    for (const nb::handle pair : checked(PyMapping_Items(object))) items.push_back({pair[0], pair[1]});
  } else {
    append_entries(value, items);
  }
}

nb::object default_factory(nb::handle value) {
  return value.type().is(default_dict_type) ? nb::object(value.attr("default_factory")) : nb::object();
}

bool any_leaf(nb::handle value, const std::function<bool(nb::handle)>& predicate) {
  return Search(predicate).finds(value, 0);
}

nb::object rebuild(nb::handle structure, nb::handle leaves) {
  Py_ssize_t next = 0;
  nb::object made = rebuild(structure, leaves, next);
  if (next != PyTuple_GET_SIZE(leaves.ptr())) throw ValueError("there are too many leaves");
  return made;
}

void bind_trees(nb::module_& m) {
  default_dict_type = nb::object(nb::module_::import_("collections").attr("defaultdict")).release();
  enum_type = nb::object(nb::module_::import_("enum").attr("Enum")).release();
  fields_name = checked(PyUnicode_InternFromString("__dataclass_fields__")).release();
  struct_sequence_name = checked(PyUnicode_InternFromString("n_sequence_fields")).release();
  m.attr("MAX_DEPTH") = kMaxDepth;
  m.attr("MAX_ITEMS") = kMaxItems;
  m.def("open_container", open_container, nb::arg().none());
  m.def("rebuild",
        [](const nb::tuple& structure, const nb::tuple& leaves) { return rebuild(structure, leaves); });
}

}  // namespace tilewright::bindings
