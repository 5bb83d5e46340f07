#include "bindings/ownership.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/unordered_set.h>

#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "bindings/tensor_watch.h"

namespace tilewright::bindings {
namespace {

// The walk is bounded. A reference that it does not reach counts as one from outside, which is safe.
constexpr size_t kReferencesPerObject = 4096;
constexpr size_t kReferencesPerOwner = 64;
constexpr Py_ssize_t kReferencesToTemporaryClass = 64;

struct Node {
  PyObject* object;
  Py_ssize_t outside;  // references that have not been found within the graph
  size_t first = 0;    // its own references, among the graph's
  size_t end = 0;
};

struct Graph {
  size_t add(PyObject* object) {
    const auto [entry, is_new] = positions.try_emplace(object, nodes.size());
    if (is_new) nodes.push_back({object, Py_REFCNT(object)});
    return entry->second;
  }

  std::vector<Node> nodes;
  std::unordered_map<PyObject*, size_t> positions;
  std::vector<size_t> references;
  size_t limit = 0;
};

int visit(PyObject* object, void* state) {
  Graph& graph = *static_cast<Graph*>(state);
  if (graph.references.size() >= graph.limit) return 1;
  graph.references.push_back(graph.add(object));
  --graph.nodes[graph.references.back()].outside;
  return 0;
}

// These lead to the whole program. A class that little refers to may be a temporary one.
bool is_namespace(PyObject* object) {
  return (PyType_Check(object) && Py_REFCNT(object) > kReferencesToTemporaryClass) ||
         PyModule_Check(object) || (PyDict_CheckExact(object) && PyDict_GetItemString(object, "__name__"));
}

// The addresses of what nothing holds but `owners`, directly or not.
std::unordered_set<uintptr_t> held_only_by(const nb::list& owners) {
  Graph graph;
  for (const nb::handle owner : owners) graph.add(owner.ptr());
  const size_t roots = graph.nodes.size();
  const size_t budget = kReferencesPerObject + kReferencesPerOwner * roots;
  for (size_t i = 0; i < graph.nodes.size() && graph.references.size() < budget; ++i) {
    PyObject* object = graph.nodes[i].object;
    if (!PyObject_IS_GC(object) || is_namespace(object)) continue;
    graph.nodes[i].first = graph.references.size();
    graph.limit = graph.references.size() + kReferencesPerObject;
    Py_TYPE(object)->tp_traverse(object, visit, &graph);
    graph.nodes[i].end = graph.references.size();
  }
  std::vector<size_t> alive;
  for (size_t i = roots; i < graph.nodes.size(); ++i) {
    if (graph.nodes[i].outside != 0) alive.push_back(i);
  }
  while (!alive.empty()) {
    const Node node = graph.nodes[alive.back()];
    alive.pop_back();
    for (size_t i = node.first; i < node.end; ++i) {
      const size_t held = graph.references[i];
      if (held < roots || graph.nodes[held].outside != 0) continue;
      graph.nodes[held].outside = 1;
      alive.push_back(held);
    }
  }
  std::unordered_set<uintptr_t> addresses;
  for (size_t i = roots; i < graph.nodes.size(); ++i) {
    if (graph.nodes[i].outside == 0) addresses.insert(reinterpret_cast<uintptr_t>(graph.nodes[i].object));
  }
  return addresses;
}

// Whether `gc.get_referents(*holders)` would give these very objects. It reads no object but the holders.
bool refer_to(const nb::list& holders, const nb::list& referents) {
  std::span<PyObject*> expected(PySequence_Fast_ITEMS(referents.ptr()), referents.size());
  const visitproc differs = [](PyObject* referent, void* context) {
    auto& rest = *static_cast<std::span<PyObject*>*>(context);
    if (rest.empty() || rest.front() != referent) return 1;
    rest = rest.subspan(1);
    return 0;
  };
  // A model's step leaves none of this in the caches.
  constexpr size_t kAhead = 8;
  const std::span all(PySequence_Fast_ITEMS(holders.ptr()), holders.size());
  for (size_t i = 0; i < all.size(); ++i) {
    if (i + 2 * kAhead < all.size()) __builtin_prefetch(all[i + 2 * kAhead]);
    if (i + kAhead < all.size() && PyDict_Check(all[i + kAhead])) {
      const auto* table =
          reinterpret_cast<const char*>(reinterpret_cast<PyDictObject*>(all[i + kAhead])->ma_keys);
      for (int at = 0; at < 256; at += 64) __builtin_prefetch(table + at);
    }
    PyObject* holder = all[i];
    if (PyObject_IS_GC(holder) && Py_TYPE(holder)->tp_traverse(holder, differs, &expected) != 0) return false;
  }
  return expected.empty();
}

}  // namespace

void bind_ownership(nb::module_& m) {
  m.def("held_only_by", held_only_by);
  m.def("refer_to", refer_to);
  nb::class_<TensorWatch>(m, "TensorWatch")
      .def_static("over", &TensorWatch::over)
      .def("holds", &TensorWatch::holds);
}

}  // namespace tilewright::bindings
