// Placement on a device whose matrix core and vector cores each have their own memories.
#include "backends/device/placement.h"
#include "backends/device/select_instructions.h"
#include "ir/access.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;

// TileLang's product takes this much of the depth at a time, and has two such parts in hand.
constexpr int64_t kDepthAtOnce = 128;

void count_product(const Op& op, Placement& placement) {
  const Allocation& sums = placement.allocations.at(op.results[0]);
  const Value& left = op.elements()[0]->value;
  const int64_t depth = placement.allocations.at(left).items() / sums.shape[0];
  const int64_t bytes = (depth > kDepthAtOnce ? 2 * kDepthAtOnce : depth) * item_size(left->dtype);
  placement.bytes[Memory::Left] = std::max(placement.bytes[Memory::Left], sums.shape[0] * bytes);
  placement.bytes[Memory::Right] = std::max(placement.bytes[Memory::Right], sums.shape[1] * bytes);
}

// What instructions need besides their tiles: see backends/device/tilelang/vectors.cpp. TileLang gives them
// one more buffer to share.
int64_t working_bytes(const Region& task, const Placement& placement) {
  constexpr int64_t kSmallThings = 1024;
  int64_t own = kSmallThings;
  int64_t shared = 0;
  std::set<std::vector<int64_t>> masks;
  walk(task, [&](const Op& op) {
    if (!op.is_primitive()) return;
    const Nest nest = placement.nest(op);
    const int64_t bytes = 4 * nest.points();
    switch (placement.instruction(op)) {
      case Instruction::Select: own += masks.insert(nest.sizes).second ? round_up(bytes / 32, 32) : 0; break;
      case Instruction::Compute: {
        const Fn fn = std::get<Apply>(op.operands[0].nodes.back().what).fn;
        if (fn == Fn::Sin || fn == Fn::Cos || fn == Fn::Power) shared = std::max(shared, 4 * bytes);
        break;
      }
      case Instruction::Reduce:
        if (const Axis& lanes = op.axes[nest.axes.back()];
            lanes.role == Role::Reduced && lanes.extent != nest.sizes.back())
          own += 5 * round_up(nest.sizes.back(), 64);
        [[fallthrough]];
      case Instruction::Spread: shared = std::max(shared, bytes); break;
      case Instruction::Order: {
        const int64_t kept = 4 * placement.allocations.at(op.results[0]).items();
        own += op.is<Sort>() ? 3 * bytes : (bytes + kept) * 17 / 8 + kSmallThings;
        shared = std::max({shared, bytes, kept});
        break;
      }
      default: break;
    }
  });
  return own + shared;
}

}  // namespace

// A comparison takes a multiple of 64 items, and a row of bytes must have 32.
std::vector<int64_t> vector_shape(std::vector<int64_t> capacities) {
  if (capacities.size() < 2) return {round_up(capacities.empty() ? 1 : capacities[0], 64)};
  capacities.back() = round_up(capacities.back(), 32);
  if (capacities.back() % 64 != 0) capacities[0] = round_up(capacities[0], 2);
  return capacities;
}

void choose_memories(const Region& task, Placement& placement) {
  for (const Value& sums : sums_of(task)) placement.allocations.at(sums).memory = Memory::Sums;
  for (const Op* product : placement.products) {
    for (const Element* operand : product->elements())
      placement.allocations.at(operand->value).memory = Memory::Operands;
  }
  for (auto& [array, allocation] : placement.allocations) {
    if (allocation.memory != Memory::Shared) {
      for (int64_t& size : allocation.shape) size = round_up(size, placement.device.matrix_block);
    } else if (array->space == Space::Buffer && allocation.shape.empty() && !is_storage(array->dtype)) {
      allocation.memory = Memory::Registers;
    } else {
      allocation.shape = vector_shape(allocation.shape);
    }
  }
}

void reuse_memories(const Region& task, const std::map<Value, Life>& lives, Placement& placement) {
  Values in_place;  // results that may overwrite an operand
  walk(task, [&](const Op& op) {
    if (op.is<Contract>()) count_product(op, placement);
    if (!op.is<Map>()) return;
    const Instruction instruction = placement.instruction(op);
    if (instruction == Instruction::Select || instruction == Instruction::Copy ||
        (instruction == Instruction::Compute &&
         !contains(std::array{Fn::Sin, Fn::Cos, Fn::Power},
                   std::get<Apply>(op.operands[0].nodes.back().what).fn)))
      in_place.insert(op.results[0]);
  });
  std::map<Value, Value> takes;
  std::vector<std::pair<Value, int>> pieces;  // and the last step at which each is in use
  for (const Value& array : placement.arrays) {
    const Allocation& allocation = placement.allocations.at(array);
    if (allocation.owner != array || allocation.memory == Memory::Registers) continue;
    const auto life = lives.find(array);
    const Life own = life != lives.end() ? life->second : Life{0, std::numeric_limits<int>::max()};
    auto piece = std::ranges::find_if(pieces, [&](const auto& other) {
      const Allocation& there = placement.allocations.at(other.first);
      return other.second < own.first + (in_place.contains(array) ? 1 : 0) &&
             there.memory == allocation.memory && there.shape == allocation.shape &&
             other.first->dtype == array->dtype;
    });
    if (piece == pieces.end()) {
      piece = pieces.emplace(piece, array, 0);
      placement.bytes[allocation.memory] += allocation.items() * item_size(array->dtype);
    }
    piece->second = own.last;
    takes[array] = piece->first;
  }
  for (auto& [array, allocation] : placement.allocations) {
    if (takes.contains(allocation.owner)) allocation.owner = takes[allocation.owner];
  }
  placement.bytes[Memory::Shared] += working_bytes(task, placement);
}

}  // namespace tilewright::device
