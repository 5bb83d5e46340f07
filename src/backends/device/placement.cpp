#include "backends/device/placement.h"

#include <bit>
#include <numeric>

#include "ir/access.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;

int64_t product_of(const std::vector<int64_t>& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

int axis_at(const Op& op, const Index& index) {
  const auto found = std::ranges::find(op.axes, index, &Axis::var);
  return found == op.axes.end() ? -1 : static_cast<int>(found - op.axes.begin());
}

// The registers in which an operation works, besides its tiles.
int64_t working_bytes(const Op& op, const Placement& placement) {
  if (!op.is_primitive()) return 0;
  const Nest nest = placement.nest(op);
  if (op.is<TopK>()) return 12 * placement.selected_from(op);
  if (op.is<Sort>() || op.is<Scan>()) return 8 * nest.points();
  // Threads reduce together only what they hold.
  if (op.is<Reduce>() && placement.device.has_threads && nest.serial < 0)
    return item_size(op.results[0]->dtype) * nest.points();
  return 0;
}

// The shared memory in which its threads meet.
int64_t meeting_bytes(const Op& op, const Placement& placement) {
  const int64_t word_each = int64_t{4} * placement.threads;
  if (op.is<Sort>()) return 8 * placement.nest(op).points();
  if (op.is<TopK>()) return word_each + 2048;
  if (op.is<Validate>()) return 4;
  if (!op.is<Reduce>() || placement.is_within_warps(op)) return 0;
  const bool looks_for_nan = op.as<Reduce>()->combine != Fn::Add && !op.relaxed;
  return placement.threads * item_size(op.results[0]->dtype) * (looks_for_nan ? 2 : 1);
}

}  // namespace

int64_t Allocation::items() const { return product_of(shape); }
int64_t Nest::points() const { return product_of(sizes); }

Placement::Placement(const Op& launch, const Device& device) : device(device), task(launch.regions[0]) {
  walk(task, [&](const Op& op) {
    if (op.is<Contract>()) products.push_back(&op);
  });
  for (const Value& buffer : launch.as<Launch>()->residents) add(buffer);
  walk(task, [&](const Op& op) {
    for (const Region& region : op.regions) {
      std::ranges::for_each(region.parameters, [&](const Value& x) { add(x); });
      carried_.insert(region.parameters.begin(), region.parameters.end());
    }
    std::ranges::for_each(op.results, [&](const Value& x) { add(x); });
  });
  for (const Op* op : products) {
    for (const Element* operand : op->elements()) {
      Allocation& allocation = allocations.at(operand->value);
      const int place =
          op->axes[axis_at(*op, operand->at[allocation.dimensions[0]])].role == Role::Reduced ? 0 : 1;
      allocation.depths.push_back(allocation.dimensions[place]);
      if (!device.has_threads) continue;
      // No thread keeps a part of the depth, so any multiple of a row of shared memory will do.
      constexpr int64_t kRow = 64;
      const int64_t depth = offset(operand->value->capacity[allocation.depths.back()]);
      allocation.shape[place] = depth > kRow
                                    ? round_up(depth, kRow)
                                    : std::max<int64_t>(padded(depth), 32 / item_size(operand->value->dtype));
    }
  }
  if (device.has_threads) {
    choose_registers(*this);
    count(share());
    choose_pipelines(*this);
  } else {
    choose_memories(task, *this);
    reuse_memories(task, share(), *this);
  }
}

// Threads and lanes are dealt out in powers of two.
int64_t Placement::padded(const Index& capacity) const {
  if (!device.has_threads) return offset(capacity);
  const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(offset(capacity))));
  return std::max<int64_t>(size, products.empty() ? 1 : device.matrix_block);
}

void Placement::add(const Value& array) {
  const Shape& capacity = array->space == Space::Tile ? array->capacity : array->shape;
  Allocation allocation{.dimensions = wide_dimensions(*array), .owner = array};
  if (array->space == Space::Buffer) local.insert(array);
  // A band stays in shared memory, where it needs no padding.
  for (const int d : allocation.dimensions)
    allocation.shape.push_back(capacity[d].constant() ? padded(capacity[d]) : bounds(capacity[d]).high);
  arrays.push_back(array);
  allocations[array] = std::move(allocation);
}

const Allocation* Placement::find(const Value& array) const {
  const auto found = allocations.find(array);
  return found == allocations.end() ? nullptr : &found->second;
}

Nest Placement::nest(const Op& op) const {
  Nest nest{.axes = wide_axes(op)};
  if (!device.has_threads) {
    for (const int a : nest.axes) nest.sizes.push_back(offset(capacity(op.axes[a])));
    nest.sizes = vector_shape(std::move(nest.sizes));
    return nest;
  }
  if (op.is<Reduce>() && nest.axes.size() > 2) {
    const auto reduced = std::ranges::find(nest.axes, Role::Reduced, [&](int a) { return op.axes[a].role; });
    if (reduced != nest.axes.end()) nest.serial = *reduced, nest.axes.erase(reduced);
  }
  // The loops follow the first tile that has them all.
  std::vector<Element> tiles;
  if (!op.is<Contract>() && !op.is<TopK>() && !op.is<Sort>()) tiles.push_back(destination(op));
  for (const Element* element : op.elements()) tiles.push_back(*element);
  for (const Element& element : tiles) {
    const Allocation* allocation = find(element.value);
    if (allocation == nullptr) continue;
    std::vector<int> axes;
    axes.reserve(allocation->dimensions.size());
    for (const int d : allocation->dimensions) axes.push_back(axis_at(op, element.at[d]));
    if (!std::ranges::is_permutation(axes, nest.axes)) continue;
    nest.axes = axes;
    if (!op.results.empty() && element.value == op.results[0]) nest.sizes = allocation->shape;
    break;
  }
  for (size_t i = nest.sizes.size(); i < nest.axes.size(); ++i)
    nest.sizes.push_back(padded(capacity(op.axes[nest.axes[i]])));
  return nest;
}

std::optional<std::vector<int>> Placement::loops_of(const Element& element, const Op& op,
                                                    const Nest& nest) const {
  const Allocation& allocation = allocations.at(element.value);
  std::vector<int> loops;
  for (size_t i = 0; i < allocation.dimensions.size(); ++i) {
    const auto found = std::ranges::find(nest.axes, axis_at(op, element.at[allocation.dimensions[i]]));
    const int loop = static_cast<int>(found - nest.axes.begin());
    if (found == nest.axes.end() || nest.sizes[loop] != allocation.shape[i] ||
        (i > 0 && loop <= loops.back()))
      return std::nullopt;
    loops.push_back(loop);
  }
  return loops;
}

// Gives the lives of the owners.
std::map<Value, Life> Placement::share() {
  const Lives lives(task);
  auto pairs = lives.carried_in_place(task);
  // The tiler reads neither what an operation starts from nor what a branch passes on ever again.
  walk(task, [&](const Op& op) {
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (op.is_primitive() && !op.inputs.empty()) pairs.emplace_back(op.results[i], op.inputs[i]);
      if (op.is<If>()) pairs.emplace_back(op.results[i], op.regions[1].yields[i]);
    }
  });
  for (const auto& [later, earlier] : pairs) {
    if (allocations.at(later).memory != allocations.at(earlier).memory) continue;
    const auto [kept, dropped] =
        std::minmax({allocations.at(later).owner, allocations.at(earlier).owner}, ValueLess());
    for (auto& [array, allocation] : allocations)
      allocation.owner = allocation.owner == dropped ? kept : allocation.owner;
  }

  std::map<Value, Life> owned;
  for (const auto& [array, life] : lives.of) {
    Life& whole = owned.try_emplace(allocations.at(array).owner, life).first->second;
    whole = {std::min(whole.first, life.first), std::max(whole.last, life.last)};
  }
  return owned;
}

void Placement::count(const std::map<Value, Life>& owned) {
  // What merges a split reduction takes the registers of the task's own partial result, which it has stored
  // by then.
  Values merged;
  walk(task, [&](const Op& op) {
    if (!op.is<If>() || op.results.empty()) return;
    walk(op.regions[0], [&](const Op& inner) { merged.insert(inner.results.begin(), inner.results.end()); });
  });
  // The operands of products are aligned, so what lies before one may leave a gap.
  const auto laid_out = [&](int64_t size) { return round_up(size, products.empty() ? 16 : 1024); };
  int64_t working = 0;
  walk(task, [&](const Op& op) {
    working = std::max(working, working_bytes(op, *this));
    bytes[Memory::Shared] += laid_out(meeting_bytes(op, *this));
  });
  bytes[Memory::Registers] = working;
  for (const auto& [owner, life] : owned) {
    const Allocation& allocation = allocations.at(owner);
    if (allocation.memory != Memory::Registers) {
      bytes[allocation.memory] += laid_out(allocation.items() * item_size(owner->dtype));
      continue;
    }
    // An operation's results can take the registers of the operands that it is the last to read.
    if (merged.contains(owner)) continue;
    // But those of a product's operand are set aside for it.
    const int overlap = allocation.depths.empty() ? 0 : 1;
    int64_t live = 0;
    for (const auto& [other, its] : owned) {
      const Allocation& there = allocations.at(other);
      if (there.memory == Memory::Registers && !merged.contains(other) &&
          (other == owner || (its.first <= life.first && life.first < its.last + overlap)))
        live += std::max<int64_t>(there.items(), threads) * std::max(item_size(other->dtype), 2);
    }
    bytes[Memory::Registers] = std::max(bytes[Memory::Registers], live);
  }
}

int64_t Placement::held_by(const Op& top) const {
  return carried_.contains(top.inputs[0]) ? top.as<TopK>()->k : 0;
}

int64_t Placement::selected_from(const Op& top) const {
  const auto& [k, enough] = *top.as<TopK>();
  return enough != 0 ? k : std::max(k, held_by(top) + nest(top).points());
}

bool Placement::is_fetch(const Op& op) const {
  const Element* source = op.is<Map>() ? op.operands[0].as_element() : nullptr;
  return source != nullptr && find(source->value) == nullptr &&
         !allocations.at(op.results[0]).depths.empty() &&
         allocations.at(op.results[0]).memory != Memory::Registers;
}

Instruction Placement::instruction(const Op& op) const {
  if (op.is<Contract>()) return Instruction::Product;
  const Element* source = op.is<Map>() ? op.operands[0].as_element() : nullptr;
  const Allocation* from = source != nullptr ? find(source->value) : nullptr;
  if (from != nullptr && from->memory == Memory::Sums) return Instruction::Receive;
  const Memory memory = op.is<Map>() ? allocations.at(op.results[0]).memory : Memory::Shared;
  if (memory == Memory::Sums) return Instruction::Clear;
  if (memory == Memory::Operands) return from == nullptr ? Instruction::Fetch : Instruction::Send;
  return Accesses{op, local}.instruction();
}

bool Placement::warps_own_rows() const {
  constexpr int64_t kThreadsPerRow = 2;  // a warp has 16
  return std::ranges::all_of(products, [&](const Op* product) {
    return allocations.at(product->results[0]).shape[0] * kThreadsPerRow == threads;
  });
}

bool Placement::is_within_warps(const Op& reduce) const {
  const Nest own = nest(reduce);
  const auto is_of_product = [&](const Element* x) { return along_rows.contains(x->value.get()); };
  return own.serial < 0 && own.axes.size() == 2 && reduce.axes[own.axes[1]].role == Role::Reduced &&
         warps_own_rows() && std::ranges::any_of(reduce.elements(), is_of_product);
}

int Placement::resident() const {
  if (!device.has_threads || has_copy_warps) return 1;
  constexpr int64_t kThreadBytes = 40 * 4;  // addresses and counters
  constexpr int64_t kMostThreads = 2048;
  constexpr int64_t kReserved = 1024;  // of shared memory, for each task
  const int64_t by_registers =
      device.bytes[Memory::Registers] / (bytes[Memory::Registers] + kThreadBytes * threads);
  const int64_t by_shared = (device.bytes[Memory::Shared] + kReserved) / (bytes[Memory::Shared] + kReserved);
  return static_cast<int>(std::clamp<int64_t>(std::min({by_registers, by_shared, kMostThreads / threads}), 1,
                                              device.most_resident));
}

}  // namespace tilewright::device
