#include "bindings/specialisations.h"

#include "bindings/gil.h"

namespace tilewright::bindings {
namespace {

constexpr size_t kMostPerKey = 8;
constexpr size_t kMost = 1024;

Specialisations::Entry least_recent(const std::vector<Specialisations::Entry>& entries) {
  return *std::ranges::min_element(entries, {}, &Specialisation::used);
}

}  // namespace

Specialisation::Specialisation(nb::object traced)
    : owner(std::move(traced)),
      program(nb::cast<const Program&>(owner.attr("program"))),
      results(owner.attr("results").ptr()) {
  for (const nb::handle guard : owner.attr("guards")) guards.emplace_back(guard);
}

Specialisations::Entry Specialisations::find(std::string_view key, uint64_t since) {
  for (size_t i = 0;; ++i) {
    const auto found = table_.find(key);  // each time, since a guard may let another thread in
    if (found == table_.end() || i >= found->second.size()) return nullptr;
    Entry entry = found->second[i];
    if (entry->added > since && can_use(*entry)) return entry;
  }
}

bool Specialisations::can_use(Specialisation& specialisation) {
  if (!std::ranges::all_of(specialisation.guards, &Guard::holds)) return false;
  specialisation.used = ++clock_;
  return true;
}

void Specialisations::add(std::string_view key, const Entry& entry) {
  entry->added = entry->used = ++clock_;
  std::vector<Entry>& rivals = table_[std::string(key)];
  rivals.insert(rivals.begin(), entry);
  if (rivals.size() > kMostPerKey) drop({least_recent(rivals)});
  if (additions_before_sweep_ == 0) {
    drop_abandoned();
  } else {
    --additions_before_sweep_;
  }
  if (const std::vector<Entry> entries = all(); entries.size() > kMost) drop({least_recent(entries)});
}

std::vector<Specialisations::Entry> Specialisations::all() const {
  std::vector<Entry> entries;
  for (const auto& [key, rivals] : table_) entries.insert(entries.end(), rivals.begin(), rivals.end());
  return entries;
}

// Freeing an entry may run Python. `entries` delays that until the table is in order.
void Specialisations::drop(const std::vector<Entry>& entries) {
  for (auto& [key, rivals] : table_) {
    std::erase_if(rivals, [&](const Entry& entry) { return contains(entries, entry); });
  }
  std::erase_if(table_, [](const auto& row) { return row.second.empty(); });
}

void Specialisations::drop_abandoned() {
  const std::vector<Entry> entries = all();
  nb::list owners;
  for (const Entry& entry : entries) owners.append(entry->owner);
  const nb::object abandoned = import_module("tilewright.language.retention").attr("abandoned");
  std::vector<Entry> dropped;
  for (const nb::handle i : call_python(abandoned, owners))
    dropped.push_back(entries.at(nb::cast<size_t>(i)));
  drop(dropped);
  additions_before_sweep_ = (entries.size() - dropped.size()) / 8;  // so that sweeps take linear time in all
}

int Specialisations::traverse(visitproc visit, void* arg) const {
  for (const auto& [key, rivals] : table_) {
    for (const Entry& entry : rivals) Py_VISIT(entry->owner.ptr());
  }
  return 0;
}

}  // namespace tilewright::bindings
