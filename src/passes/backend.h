// All that the passes ask of a kind of machine. Each folder of src/backends implements it.
#pragma once

#include <functional>
#include <span>

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::runtime {
struct Signature;
}

namespace tilewright::passes {

class ScheduleSpace;
class TaskBuilder;
struct Choice;
struct Group;
struct Schedule;
struct Version;

struct Traits {
  // ---- What it can do.
  bool stores_float64;
  bool has_dynamic_tiles;     // whose capacity is known only at run time
  bool nests_launches;        // a task can launch others
  bool splits_reductions;     // this needs atomic counters
  bool has_one_reduced_axis;  // in a tile
  bool decodes_products;      // it has a form for a Contract with a Decoding
  bool merges_axes;           // it has a form that merges the short axes of a Contract
  bool reads_masks;           // a task can test a tile of a mask's data, and skip work by the result
  bool sorts_in_passes;       // along a run-time axis, though it has no dynamic tiles
  bool scans_rows;            // it cannot scan columns, so a scan takes its operand as a sort does

  // ---- What is fast there.
  bool sums_blocks_in_float64;
  bool transposes_gathers;     // a strided read is transposed into a tile first
  bool orders_apart;           // a task orders one row at a time, so it would multiply only one too
  bool relaxes_softmax;        // see Op::relaxed
  bool shortens_masked_loops;  // a mask ends a loop early, in place of skipping iterations
  bool bounds_block_numbers;   // so that they can be counted in 32 bits
  bool copies_loop_state;      // a task copies a loop's state even if that is already dense

  // ---- Thresholds.
  int64_t most_items_on_host;   // of a Store that is not worth a launch
  int64_t most_serial_cycles;   // of an iteration of a loop that runs as one task
  int64_t most_serial_items;    // of each buffer in it
  int64_t most_band_bytes;      // of all its tensors whose sizes are bounded but not constant
  int64_t most_blocks_in_task;  // along an axis of a product's result that is not parallel; 0 for any number
  double weight_of_dozens;      // of a call with a few dozen rows, in the plan for many
  double fusion_tolerance;      // the estimated slowdown up to which fusing is still chosen
  bool avoids_large_workspace;  // even at some cost in time

  // ---- The search.
  int search_stride;   // how many block sizes its first steps skip
  bool takes_hints;    // from `tiles=`
  bool spreads_tasks;  // see Search::spread
};

class Backend {
 public:
  explicit Backend(const Traits& traits) : traits(traits) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  const Traits traits;

  // ---- Schedules, and their cost.

  // The forms that a product can take. The search tries them in this order.
  [[nodiscard]] virtual std::span<const Form* const> forms() const = 0;
  // For an axis of at most `longest` points, ascending.
  [[nodiscard]] virtual std::vector<int64_t> block_sizes(int64_t longest) const = 0;
  // How many candidates a top-k gathers from blocks of this size before it selects; 0 to select from each.
  [[nodiscard]] virtual int64_t shortlist_size(int64_t k, int64_t block) const = 0;
  // Where a search from scratch begins.
  [[nodiscard]] virtual std::vector<Choice> starts(const ScheduleSpace& space) const = 0;
  // The cycles from start to finish of what tile_group gave. `values` holds the function's integers by their
  // ids, and has room for every symbol.
  [[nodiscard]] virtual double estimate(std::span<const ir::Op> ops, std::vector<int64_t> values,
                                        const Target& target) const = 0;

  // ---- Lowering, in the order in which it happens.

  // Throws CompileError for Tensor IR that no schedule could express.
  virtual void check(const ir::Function& /*function*/, const Target& /*target*/) const {}
  // Returns an operand of a sort or a top-k as a row along its lane axis. May throw Unschedulable.
  virtual ir::Element row(TaskBuilder& task, const ir::Op& reader, const ir::Expr& operand) const = 0;
  // The last step in tiling a group. May throw Unschedulable.
  virtual void finish_task(ir::Function& function, ir::Op& launch, const Group& group,
                           const Schedule& schedule, const Target& target) const = 0;
  // Makes what tile_group gave run only in the calls that choose this version.
  virtual void guard(ir::Function& function, std::vector<ir::Op>& ops, const Version& version) const = 0;
  // The last step for a region that runs within one task.
  virtual void finish_serial(ir::Function& /*function*/, std::vector<ir::Op>& /*ops*/,
                             const Target& /*target*/) const {}
  // For a back end without nested launches: rewrites the nested launch of a parallel loop as flat ones, or
  // returns nothing if it cannot.
  virtual std::optional<std::vector<ir::Op>> flatten(ir::Function& /*function*/, const ir::Op& /*loop*/,
                                                     const ir::Op& /*launch*/,
                                                     const Target& /*target*/) const {
    return std::nullopt;
  }
  // Its own passes over the Tile IR. It calls `done` with the name of each.
  virtual void finish(ir::Function& function, const Target& target,
                      const std::function<void(std::string_view)>& done) const = 0;

  // The source of the finished function, as one file.
  [[nodiscard]] virtual std::string emit(const ir::Function& function, const runtime::Signature& signature,
                                         const Target& target) const = 0;
};

inline const Traits& traits_of(const Target& target) { return target.backend->traits; }

}  // namespace tilewright::passes
