// A variable that a run-time loop or branch rebinds holds a copy, where in Python it would be, on some paths,
// the very tensor that it was bound to. That shows only if one of the two is written and the other then read.
// This finds such programs, so that they are refused and never given another meaning.
#pragma once

#include "frontend/handle.h"

namespace tilewright::frontend {

// Its queries give the name of a variable that would have another meaning, if there is one.
class Aliases {
 public:
  using Storages = std::vector<std::shared_ptr<Storage>>;

  [[nodiscard]] int now() const { return clock_; }
  void forget_since(int time);

  // `storage`, and all that it may be a copy of.
  [[nodiscard]] Storages origins(const std::shared_ptr<Storage>& storage) const;
  void link(const std::string& variable, const std::shared_ptr<Storage>& copy, const Storages& origins);

  std::optional<std::string> read(Storage& storage);
  // `source` is the storage of the value that is written, or null.
  std::optional<std::string> write(Storage& storage, const Storage* source);
  // At the end of a loop: its next iteration reads what this one wrote.
  [[nodiscard]] std::optional<std::string> repeat_since(int time) const;

 private:
  struct Link {
    std::string variable;
    std::shared_ptr<Storage> copy;
    std::shared_ptr<Storage> origin;
    int made;
    int agreed;  // when the two last held the same
  };

  int clock_ = 0;
  std::vector<Link> links_;
};

}  // namespace tilewright::frontend
