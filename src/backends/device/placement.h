// Where each tile of an accelerator's task lies, and how large it is there. The cost model, the verifier and
// the back end all ask here, so that what is priced and checked is what is emitted.
#pragma once

#include "backends/device/device.h"
#include "backends/device/instructions.h"
#include "passes/lives.h"

namespace tilewright::device {

using passes::Life;
using passes::Lives;

// Of a tile, or of a buffer that a task allocates. Past its valid extent it holds anything.
struct Allocation {
  Memory memory = Memory::Shared;
  std::vector<int> dimensions;  // those of the array that are not units, the outermost first
  std::vector<int64_t> shape;   // their capacities, padded
  std::vector<int> depths;      // the dimensions that products sum along, which are padded with zeros
  ir::Value owner;              // the first of the arrays that take turns in this memory

  [[nodiscard]] int64_t items() const;
};

// The loops of an operation that run at once: positions among its axes, the outermost first, and padded
// sizes.
struct Nest {
  std::vector<int> axes;
  std::vector<int64_t> sizes;
  int serial = -1;  // a reduced axis that is taken one point after another

  [[nodiscard]] int64_t points() const;
};

class Placement {
 public:
  Placement(const ir::Op& launch, const Device& device);

  const Device& device;
  const ir::Region& task;
  std::vector<ir::Value> arrays;  // in order of definition
  std::map<ir::Value, Allocation> allocations;
  ir::Values local;                     // those that are buffers
  std::vector<const ir::Op*> products;  // the Contracts
  std::map<const ir::Op*, int>
      pipelines;  // loops that fetch ahead, and how many iterations they have in hand
  int threads = 1;
  bool has_copy_warps = false;  // further threads, which only drive the copy engine for the one pipeline
  bool takes_turns = false;  // its two warp groups, at the arithmetic between the products of that pipeline
  std::set<const ir::Array*> along_rows;  // tiles in registers that are dealt out as the products' sums are
  ByMemory<int64_t> bytes;                // the most in use at once

  [[nodiscard]] const Allocation* find(const ir::Value& array) const;  // null if it lies in global memory
  [[nodiscard]] Nest nest(const ir::Op& op) const;
  // For each dimension of its allocation, the loop of `nest` that is its index. Nothing unless all are, in
  // order.
  [[nodiscard]] std::optional<std::vector<int>> loops_of(const ir::Element& element, const ir::Op& op,
                                                         const Nest& nest) const;
  [[nodiscard]] int64_t padded(const Index& capacity) const;
  // How many items a TopK brings from earlier blocks to a selection, and how many that has in all.
  [[nodiscard]] int64_t held_by(const ir::Op& top) const;
  [[nodiscard]] int64_t selected_from(const ir::Op& top) const;
  // How many such tasks a core holds at once.
  [[nodiscard]] int resident() const;
  // Whether `op` only copies from global memory to where a product reads, as a pipeline can do ahead of time.
  [[nodiscard]] bool is_fetch(const ir::Op& op) const;
  // Whether each warp has its own rows of every product, and all of their columns.
  [[nodiscard]] bool warps_own_rows() const;
  // Whether the threads that a Reduce combines are in one warp, and so need no shared memory.
  [[nodiscard]] bool is_within_warps(const ir::Op& reduce) const;
  // Of a primitive, on a device without threads.
  [[nodiscard]] Instruction instruction(const ir::Op& op) const;

 private:
  void add(const ir::Value& array);
  std::map<ir::Value, Life> share();
  void count(const std::map<ir::Value, Life>& owned);

  ir::Values carried_;  // by loops
};

// For a device with threads: sets their number, and moves to registers the tiles that each thread can keep a
// part of.
void choose_registers(Placement& placement);
// And then, with the shared memory that is left, the loops that fetch ahead.
void choose_pipelines(Placement& placement);

// For one without: the padded shape of a vector core's tile; the memory of each tile; and, given the `lives`
// of the owners so far, which tiles take turns in one piece of it.
std::vector<int64_t> vector_shape(std::vector<int64_t> capacities);
void choose_memories(const ir::Region& task, Placement& placement);
void reuse_memories(const ir::Region& task, const std::map<ir::Value, Life>& lives, Placement& placement);

}  // namespace tilewright::device
