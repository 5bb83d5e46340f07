#include "backends/cpu/backend.h"

#include "backends/cpu/build_graphs.h"
#include "backends/cpu/chains.h"
#include "backends/cpu/emit.h"
#include "backends/cpu/estimate.h"
#include "backends/cpu/plan_buffers.h"
#include "backends/cpu/product.h"
#include "backends/cpu/reduce_while_storing.h"
#include "passes/tiling/layout.h"
#include "passes/tiling/versions.h"

namespace tilewright::cpu {
namespace {

using namespace ir;
using namespace passes;

constexpr Traits kTraits{.stores_float64 = true,
                         .has_dynamic_tiles = true,
                         .nests_launches = true,
                         .splits_reductions = true,
                         .has_one_reduced_axis = false,
                         .decodes_products = true,
                         .merges_axes = true,
                         .reads_masks = true,
                         .sorts_in_passes = false,
                         .scans_rows = false,
                         .sums_blocks_in_float64 = true,
                         .transposes_gathers = true,
                         .orders_apart = false,
                         .relaxes_softmax = false,
                         .shortens_masked_loops = false,
                         .bounds_block_numbers = false,
                         .copies_loop_state = false,
                         .most_items_on_host = 256,
                         .most_serial_cycles = 32000,  // the runtime would not wake a second worker for less
                         .most_serial_items = (1 << 16) - 1,
                         .most_band_bytes = 0,
                         .most_blocks_in_task = 0,
                         .weight_of_dozens = 1,
                         .fusion_tolerance = 1.02,
                         .avoids_large_workspace = true,
                         .search_stride = 4,
                         .takes_hints = true,
                         .spreads_tasks = true};

class Cpu : public Backend {
 public:
  Cpu() : Backend(kTraits) {}

  [[nodiscard]] std::span<const Form* const> forms() const override { return forms_; }

  // Selecting takes time in proportion to k, so it pays only where the blocks are short beside that.
  [[nodiscard]] int64_t shortlist_size(int64_t k, int64_t block) const override {
    constexpr int64_t kFewest = 128;
    return k < kFewest || block > 2 * k ? 0 : round_up(2 * k + block + 64, 16);
  }

  // Powers of two and 1.5 times those, which suit both vectors and register tiles; and then the whole axis.
  [[nodiscard]] std::vector<int64_t> block_sizes(int64_t longest) const override {
    const int64_t largest = std::min<int64_t>(longest, 1 << 16);
    std::vector<int64_t> sizes;
    for (int64_t size = 1; size < largest; size *= 2) {
      sizes.push_back(size);
      if (size >= 4 && size * 3 / 2 < longest) sizes.push_back(size * 3 / 2);
    }
    sizes.push_back(largest);
    return sizes;
  }

  [[nodiscard]] std::vector<Choice> starts(const ScheduleSpace& space) const override {
    std::vector<Choice> all;
    for (int form = 0; form < length(forms_); ++form) {
      if (Choice start = space.adopt({}, form); !contains(all, start)) all.push_back(std::move(start));
    }
    return all;
  }

  [[nodiscard]] double estimate(std::span<const Op> ops, std::vector<int64_t> values,
                                const Target& target) const override {
    return cpu::estimate(ops, std::move(values), target);
  }

  Element row(TaskBuilder& task, const Op& reader, const Expr& operand) const override {
    return contiguous(task, reader, operand, reader.lane);
  }

  void finish_task(Function& /*function*/, Op& launch, const Group& /*group*/, const Schedule& /*schedule*/,
                   const Target& target) const override {
    form_chains(launch.regions[0], target);
  }

  // The version that is not chosen has no tasks, so both can stand in one graph.
  void guard(Function& function, std::vector<Op>& ops, const Version& version) const override {
    std::vector<Axis>& grid = ops.back().axes;
    if (grid.empty()) grid.push_back(function.new_axis("only", 1));
    grid[0].extent = grid[0].extent * version.chosen;
    Index& cycles = std::get<Launch>(ops.back().kind).cycles;
    cycles = cycles * version.chosen;
  }

  void finish_serial(Function& function, std::vector<Op>& ops, const Target& target) const override {
    reduce_while_storing(function, ops, target);
  }

  void finish(Function& function, const Target& /*target*/,
              const std::function<void(std::string_view)>& done) const override {
    plan_buffers(function);
    done("plan_buffers");

    // Last, because buffers that share memory make launches wait for each other.
    build_graphs(function);
    done("build_graphs");
  }

  [[nodiscard]] std::string emit(const Function& function, const runtime::Signature& /*signature*/,
                                 const Target& target) const override {
    return as_one_file(cpu::emit(function, target)).text;
  }

 private:
  PlainForm plain_;
  std::vector<const Form*> forms_{
      &packed_product(1), &packed_product(0), &dot_products(),    &plain_,       &decoded_product(),
      &merged_product(1), &merged_product(0), &shifted_product(), &scaled_rows()};
};

}  // namespace

const Backend& backend() {
  static const Cpu kBackend;
  return kBackend;
}

}  // namespace tilewright::cpu
