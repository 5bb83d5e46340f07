// A tile in registers is dealt out among the threads, and TileLang infers how. That always succeeds if tiles
// that meet in an operation can be dealt out alike, and if a row or column vector is spread over only one
// such family. Any other tile goes through shared memory.
#include <bit>

#include "backends/device/placement.h"
#include "ir/access.h"
#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;

constexpr int64_t kWarp = 32;
constexpr int64_t kWarpRows = 16;  // of a product
constexpr int64_t kWarpColumns = 8;

int count_threads(const Region& task, const Placement& placement) {
  int64_t threads = 128;
  int64_t most = 512;
  for (const Op* product : placement.products) {
    const Allocation& sums = placement.allocations.at(product->results[0]);
    if (sums.shape[0] >= 128 || sums.items() >= 128 * 128) threads = 256;
    most = std::min(most, kWarp * sums.items() / (kWarpRows * kWarpColumns));
    // A warp group reads no operand that is narrower than 16 columns.
    if (sums.shape[0] >= 64) most = std::min(most, kWarp * sums.items() / (kWarpRows * 2 * kWarpColumns));
  }
  if (placement.products.empty()) {
    int64_t points = 1;
    walk(task, [&](const Op& op) {
      if (op.is_primitive())
        points =
            std::max(points, op.is<TopK>() ? 2 * placement.selected_from(op) : placement.nest(op).points());
    });
    points = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(points)));
    threads = std::max(points / 32, std::clamp(points / 4, kWarp, threads));
    // Each step of a recurrence sums across its state, which is quicker among few threads.
    int64_t state = 0;
    for (const Value& buffer : placement.local) {
      if (product(buffer->shape).constant())
        state = std::max(state, placement.allocations.at(buffer).items());
    }
    if (state >= 32 * kWarp) threads = std::min(threads, std::max(state / 32, points / 128));
  }
  return static_cast<int>(std::min(threads, most));
}

class Chooser {
 public:
  explicit Chooser(Placement& placement)
      : task_(placement.task), placement_(placement), warps_own_rows_(placement.warps_own_rows()) {
    // With 64 rows, two warp groups each take half of the columns of every product.
    rows_agree_ = warps_own_rows_ || std::ranges::all_of(placement.products, [&](const Op* product) {
                    return allocation(product->results[0]).shape[0] == 64;
                  });
  }

  void run() {
    for (auto& [array, allocation] : placement_.allocations) {
      const bool is_band = array->space == Space::Buffer && !product(array->shape).constant();
      allocation.memory = is_band ? Memory::Shared : Memory::Registers;
    }
    walk(task_, [&](const Op& op) { exclude_irregular(op); });
    do {
      changed_ = false;
      family_.clear();
      uses_.clear();
      walk(task_, [&](const Op& op) { relate(op); });
      exclude_ambiguous();
    } while (changed_);
    for (const Op* product : placement_.products) {
      for (const Value& array : placement_.arrays) {
        if (is_dealt(array) && family(array->id) == family(product->results[0]->id))
          placement_.along_rows.insert(array.get());
      }
    }
  }

 private:
  // A vector that an operation spreads along, or reduces to, some of its loops.
  struct Use {
    Value vector;
    int operation;  // a member of the family that has all the loops
    std::vector<int> loops;
  };

  Allocation& allocation(const Value& array) { return placement_.allocations.at(array); }
  // Every thread has its own copy of a single item.
  bool is_dealt(const Value& array) {
    const Allocation* found = placement_.find(array);
    return found != nullptr && found->memory == Memory::Registers && !found->shape.empty();
  }
  void exclude(const Value& array) {
    if (!is_dealt(array)) return;
    allocation(array).memory = Memory::Shared;
    changed_ = true;
  }

  static std::vector<Element> accesses(const Op& op) {
    std::vector<Element> all{destination(op)};
    for (const Element* element : op.elements()) all.push_back(*element);
    return all;
  }

  // nvcc 13.0 reuses the registers of a product's operand, though the next iteration needs them again.
  void exclude_invariant_operands(const Op& loop) {
    Values made;
    walk(loop.regions[0], [&](const Op& op) {
      made.insert(op.results.begin(), op.results.end());
      if (op.is<Contract>() && !made.contains(op.elements()[0]->value)) exclude(op.elements()[0]->value);
    });
  }

  void exclude_irregular(const Op& op) {
    for_each_index(op, [&](const Index& index) {
      for_each_lookup(index, [&](const Atom& atom) { exclude(atom.array); });
    });
    if (op.is<Loop>()) {
      exclude_invariant_operands(op);
    } else if (op.is<TopK>() || op.is<Sort>() || op.is<Scan>()) {
      for (const std::vector<Value>& arrays : {arrays_read(op), op.results}) {
        for (const Value& array : arrays) allocation(array).memory = Memory::Shared;
      }
    } else if (op.is<Contract>()) {
      // The weights of an online softmax can stay where the scores were.
      const Value& left = op.elements()[0]->value;
      if (!warps_own_rows_ || item_size(left->dtype) != 2 ||
          allocation(left).depths[0] != allocation(left).dimensions[1])
        exclude(left);
      exclude(op.elements()[1]->value);
    } else if (op.is_primitive()) {
      const Nest nest = placement_.nest(op);
      const bool scatters = op.is<Store>() && has_lookup(destination(op));
      for (const Element& element : accesses(op)) {
        if (is_dealt(element.value) && (scatters || !placement_.loops_of(element, op, nest)))
          exclude(element.value);
      }
    }
  }

  int family(int id) {
    const auto up = family_.find(id);
    return up == family_.end() ? id : up->second = family(up->second);
  }
  void unite(int a, int b) {
    if (family(a) != family(b)) family_[family(a)] = family(b);
  }
  void unite(const Value& a, const Value& b) {
    if (is_dealt(a) && is_dealt(b)) unite(a->id, b->id);
  }
  // What is updated in place must lie in one memory.
  void bind(const Value& a, const Value& b) {
    unite(a, b);
    if (allocation(a).memory == allocation(b).memory) return;
    allocation(a).memory = allocation(b).memory = Memory::Shared;
    changed_ = true;
  }

  void relate(const Op& op) {
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (op.is<Loop>()) {
        bind(op.inputs[i], op.regions[0].parameters[i]);
        bind(op.regions[0].yields[i], op.regions[0].parameters[i]);
      }
      unite(op.inputs[i], op.results[i]);
      if (allocation(op.inputs[i]).memory == Memory::Shared) exclude(op.results[i]);
    }
    for (size_t i = 0; op.is<If>() && i < op.results.size(); ++i) {
      for (const Region& region : op.regions) unite(region.yields[i], op.results[i]);
      if (allocation(op.regions[1].yields[i]).memory == Memory::Shared) exclude(op.results[i]);
    }
    if (!op.is_primitive() || op.is<Contract>() || op.is<TopK>() || op.is<Sort>()) return;
    const Nest nest = placement_.nest(op);
    if (nest.axes.empty()) return;
    const int own = symbol_id(op.axes[0].var);
    for (const Element& element : accesses(op)) {
      if (!is_dealt(element.value)) continue;
      const std::vector<int> loops = placement_.loops_of(element, op, nest).value_or(std::vector<int>{});
      if (loops.size() == nest.axes.size()) {
        unite(own, element.value->id);
      } else {
        uses_.push_back({element.value, own, loops});
      }
    }
  }

  void exclude_ambiguous() {
    std::set<int> of_products;
    for (const Op* product : placement_.products) of_products.insert(family(product->results[0]->id));
    for (const Op* product : placement_.products) {
      const Value& left = product->elements()[0]->value;
      if (!of_products.contains(family(left->id))) exclude(left);
    }
    // Where each warp has the same rows of every product, a vector along those rows suits them all.
    constexpr int kRows = -1;
    std::map<int, std::set<std::pair<int, std::vector<int>>>> spreads;
    for (const Use& use : uses_) {
      const int wider = family(use.operation);
      const bool is_rows = rows_agree_ && of_products.contains(wider) && use.loops == std::vector{0};
      spreads[family(use.vector->id)].emplace(is_rows ? kRows : wider, use.loops);
    }
    for (const Use& use : uses_) {
      const int own = family(use.vector->id);
      if (spreads[own].size() > 1 || use.loops.size() > 1) exclude(use.vector);
    }
  }

  const Region& task_;
  Placement& placement_;
  bool warps_own_rows_;
  bool rows_agree_;
  bool changed_ = false;
  std::map<int, int> family_;  // a forest over the ids of arrays, and of operations' first axes
  std::vector<Use> uses_;
};

}  // namespace

void choose_registers(Placement& placement) {
  placement.threads = count_threads(placement.task, placement);
  Chooser(placement).run();
}

}  // namespace tilewright::device
