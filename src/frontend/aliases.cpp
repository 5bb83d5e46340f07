#include "frontend/aliases.h"

#include "frontend/graph.h"

namespace tilewright::frontend {

void Aliases::forget_since(int time) {
  std::erase_if(links_, [&](const Link& link) { return link.made > time; });
}

Aliases::Storages Aliases::origins(const std::shared_ptr<Storage>& storage) const {
  Storages all = {storage};
  for (const Link& link : links_) {
    if (link.copy == storage) all.push_back(link.origin);
  }
  return all;
}

void Aliases::link(const std::string& variable, const std::shared_ptr<Storage>& copy,
                   const Storages& origins) {
  ++clock_;
  Storages linked = this->origins(copy);
  for (const auto& origin : origins) {
    if (!origin->scope->open || contains(linked, origin)) continue;
    links_.push_back({variable, copy, origin, clock_, clock_});
    linked.push_back(origin);
  }
}

std::optional<std::string> Aliases::read(Storage& storage) {
  storage.last_read = ++clock_;
  for (const Link& link : links_) {
    if (link.copy.get() == &storage && link.origin->last_written > link.agreed) return link.variable;
    if (link.origin.get() == &storage && link.copy->last_written > link.agreed) return link.variable;
  }
  return std::nullopt;
}

std::optional<std::string> Aliases::write(Storage& storage, const Storage* source) {
  storage.last_written = ++clock_;
  for (Link& link : links_) {
    // The caller reads an argument.
    if (link.copy.get() == &storage && link.origin->is_passed) return link.variable;
    // As in `h = state[b]`, a loop that rebinds h, and `state[b] = h`.
    if (link.origin.get() == &storage && link.copy.get() == source) link.agreed = clock_;
  }
  return std::nullopt;
}

std::optional<std::string> Aliases::repeat_since(int time) const {
  const auto feeds = [&](const Storage& from, const Storage& to) {
    return from.last_written > time && to.last_read > time;
  };
  for (const Link& link : links_) {
    if (!link.copy->scope->open) continue;  // each iteration makes its own
    const bool escapes = link.copy->last_written > time && link.origin->is_passed;
    if (escapes || feeds(*link.copy, *link.origin) || feeds(*link.origin, *link.copy)) return link.variable;
  }
  return std::nullopt;
}

}  // namespace tilewright::frontend
