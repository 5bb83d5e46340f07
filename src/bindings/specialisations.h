// The specialisations that a kernel keeps, by key. The GIL guards all of it.
#pragma once

#include <unordered_map>

#include "bindings/guards.h"
#include "bindings/program.h"

namespace tilewright::bindings {

// A tilewright.language.tracer.Specialisation, unpacked.
struct Specialisation {
  explicit Specialisation(nb::object traced);

  nb::object owner;  // keeps alive what the handles and the key point to
  const Program& program;
  nb::handle results;  // a tilewright.language.trees.Structure
  std::vector<Guard> guards;
  uint64_t added = 0;  // by the table's clock
  uint64_t used = 0;
};

// A key may have several, which were traced while the Python values that they read were different.
class Specialisations {
 public:
  using Entry = std::shared_ptr<Specialisation>;

  [[nodiscard]] uint64_t now() const { return clock_; }
  // One whose guards hold, among those added after a time.
  Entry find(std::string_view key, uint64_t since = 0);
  // Whether its guards hold. If so, that counts as a use.
  bool can_use(Specialisation& specialisation);
  // Drops those that no call can reach any more, and beyond a limit the least recently used.
  void add(std::string_view key, const Entry& entry);
  // For the garbage collector.
  int traverse(visitproc visit, void* arg) const;

 private:
  struct Hash {
    using is_transparent = void;
    size_t operator()(std::string_view key) const { return std::hash<std::string_view>()(key); }
  };

  [[nodiscard]] std::vector<Entry> all() const;
  void drop(const std::vector<Entry>& entries);
  void drop_abandoned();

  // The newest first.
  std::unordered_map<std::string, std::vector<Entry>, Hash, std::equal_to<>> table_;
  uint64_t clock_ = 0;
  size_t additions_before_sweep_ = 1;
};

}  // namespace tilewright::bindings
