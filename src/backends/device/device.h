// What describes an accelerator, beyond what describes any target.
#pragma once

#include <array>
#include <string_view>

#include "ir/target.h"
#include "tilewright/dtype.h"

namespace tilewright::device {

// Where a tile can lie.
enum class Memory : uint8_t {
  Registers,  // spread over a task's threads, each of which sees only its own items
  Shared,     // any item, for any thread or vector instruction of the task
  Operands,   // what a separate matrix core reads
  Left,       // the part of those that it has in hand
  Right,
  Sums,  // what it writes
};
inline constexpr size_t kMemoryCount = 6;

template <class T>
struct ByMemory {
  std::array<T, kMemoryCount> items{};
  T& operator[](Memory memory) { return items[static_cast<size_t>(memory)]; }
  const T& operator[](Memory memory) const { return items[static_cast<size_t>(memory)]; }
};

struct Device {
  // A task is a block of threads, which run any scalar code on their own items. Otherwise it is a sequence of
  // instructions on whole tiles, and matrix products run on another core.
  bool has_threads = false;

  ByMemory<int64_t> bytes;           // for one task
  ByMemory<std::string_view> names;  // as its users know them
  int row_bytes = 1;                 // a tile's rows are a multiple of this
  int matrix_block = 16;             // and a product's sizes of this
  std::vector<DType> stored;         // the types that its tensors can have
  std::vector<DType> multiplied;     // those that its matrix unit takes, at no loss of precision

  // For the cost model. Only the ratios matter.
  int vector_cores = 1;         // for each of Target::cores, in a launch with no matrix product
  int most_resident = 1;        // tasks on one core
  double lanes = 0;             // float32 operations for each core and cycle
  double products = 0;          // the same for the matrix unit's multiplications
  double core_bandwidth = 0;    // bytes for each cycle, into one core
  double memory_bandwidth = 0;  // out of memory, for all
  double load_cycles = 0;       // until the first byte comes
  double operation_cycles = 0;  // what the smallest operation takes
  double launch_cycles = 0;
};

// Of an accelerator.
const Device& device_of(const Target& target);

}  // namespace tilewright::device
