// What counts as a container of tensors, how one is taken apart, and how a new one is made.
#pragma once

#include <functional>
#include <memory_resource>
#include <vector>

#include "bindings/errors.h"

namespace tilewright::bindings {

inline constexpr int kMaxDepth = 32;
inline constexpr size_t kMaxItems = 1'000'000;

enum class Container : uint8_t { No, Sequence, Dict, Dataclass };

// Any tuple; a list, dict, OrderedDict or defaultdict, but no subclass, whose methods could mean anything; or
// a dataclass. One that can be called and holds no tensor is a function, and so is not.
Container container_of(nb::handle value);

struct Item {
  nb::object key;  // null in a sequence; the attribute's name in a dataclass
  nb::object value;
};
using Items = std::pmr::vector<Item>;

// A dataclass gives all that the instance stores, as it would to copy.copy.
void append_items(nb::handle value, Container container, Items& items);

// Null unless it is a defaultdict.
nb::object default_factory(nb::handle value);

// Searches the containers within it too, and gives up at the limits.
bool any_leaf(nb::handle value, const std::function<bool(nb::handle)>& predicate);

// A tilewright.language.trees.Structure around a tuple of leaves. No constructor runs.
nb::object rebuild(nb::handle structure, nb::handle leaves);

void bind_trees(nb::module_& m);

}  // namespace tilewright::bindings
