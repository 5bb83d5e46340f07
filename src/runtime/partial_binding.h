// The work of a Binding on those arguments that stay the same from call to call.
#pragma once

#include "runtime/binding.h"
#include "runtime/overlap.h"

namespace tilewright::runtime {

// In the slot of a size that no argument has given yet.
inline constexpr int64_t kUnbound = -1;

struct PartialBinding {
  // Checks the arguments of a whole call, as a Binding does, and keeps those for which `is_bound` is true.
  PartialBinding(const Signature& signature, std::span<const Argument> arguments,
                 const std::vector<bool>& is_bound);
  PartialBinding(const PartialBinding&) = delete;
  PartialBinding& operator=(const PartialBinding&) = delete;

  // Throws ValueError if the array overlaps a bound one, and either is written.
  void check_apart_from(const Parameter& parameter, const ArrayRef& array) const;

  // The positions of an argument that is not bound.
  struct Open {
    int parameter;
    int data;
  };

  const Signature& signature;
  std::vector<Open> open;
  std::vector<int64_t> slots;
  std::vector<void*> data;

 private:
  std::vector<Argument> arguments_;
  std::vector<double> floats_;
  Footprints read_;
  Footprints written_;
};

}  // namespace tilewright::runtime
