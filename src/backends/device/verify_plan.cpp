#include "backends/device/verify_plan.h"

#include "backends/device/placement.h"
#include "interpreter/failure.h"
#include "ir/access.h"
#include "passes/tiling/layout.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;
using namespace passes;

template <class... Parts>
[[noreturn]] void refuse(const Target& target, const Op& op, const Parts&... parts) {
  throw CompileError(text(target.name, " ", parts..., suffix(op.location)));
}

// A Python float is a float64, but a device without that type can take it as a float32.
void verify_types(const Op& op, const Target& target) {
  for (const Expr& operand : op.operands) {
    const auto moves = node_axes(operand, op, all_axes(op));
    for (size_t n = 0; n < operand.nodes.size(); ++n) {
      const Node& node = operand.nodes[n];
      const auto* element = std::get_if<Element>(&node.what);
      const bool is_number = node.dtype == DType::Float64 && moves[n].empty() &&
                             n + 1 < operand.nodes.size() && (element == nullptr || element->at.empty());
      if (!is_number && !contains(device_of(target).stored, node.dtype))
        refuse(target, op, "has no ", node.dtype);
    }
  }
}

void verify_instruction(const Op& op, const Placement& placement, const Target& target) {
  if (placement.instruction(op) != Instruction::Scalar) return;
  for (const Expr& operand : op.operands) {
    for (const Node& node : operand.nodes) {
      if (is_scalar_function(operand, node)) continue;
      const auto& apply = std::get<Apply>(node.what);
      const DType from = operand.nodes[apply.operands[0]].dtype;
      if (apply.fn == Fn::Convert) refuse(target, op, "cannot convert ", from, " to ", node.dtype);
      refuse(target, op, "has no ", info(apply.fn).name, " of ", from);
    }
  }
}

void verify_product(const Op& op, const Placement& placement, const Target& target) {
  const Device& device = device_of(target);
  if (!contains(device.multiplied, op.operands[0].dtype()))
    refuse(target, op, "has no matrix unit for ", op.operands[0].dtype());
  std::vector<Value> tiles = op.results;
  for (const Element* operand : op.elements()) tiles.push_back(operand->value);
  for (const Value& tile : tiles) {
    const Allocation* allocation = placement.find(tile);
    const auto is_whole = [&](int64_t size) { return size % device.matrix_block == 0; };
    if (allocation == nullptr || allocation->shape.size() != 2 ||
        !std::ranges::all_of(allocation->shape, is_whole))
      refuse(target, op, "multiplies only tiles that are made of ", device.matrix_block, "x",
             device.matrix_block, " blocks");
  }
}

void verify_launch(const Op& launch, const Target& target) {
  const Device& device = device_of(target);
  const Placement placement(launch, device);
  const Op* largest = &launch;
  int64_t most = 0;
  walk(launch.regions[0], [&](const Op& op) {
    if (op.is<Launch>()) internal_error("a task on ", target.name, " launches others");
    verify_types(op, target);
    if (op.is<Contract>()) verify_product(op, placement, target);
    if (op.is_primitive() && !device.has_threads) verify_instruction(op, placement, target);
    for (const Value& tile : op.results) {
      const Allocation& allocation = placement.allocations.at(tile);
      if (!allocation.shape.empty() &&
          allocation.shape.back() * item_size(tile->dtype) % device.row_bytes != 0)
        refuse(target, op, "needs rows of a multiple of ", device.row_bytes, " bytes");
      if (op.is_primitive() && allocation.items() >= most)
        std::tie(largest, most) = std::pair(&op, allocation.items());
    }
  });
  for (size_t m = 0; m < kMemoryCount; ++m) {
    const auto memory = static_cast<Memory>(m);
    if (placement.bytes[memory] > device.bytes[memory]) {
      refuse(target, *largest, "has ", device.bytes[memory] >> 10, " KiB of ", device.names[memory],
             ", but this ", name(largest->kind), " needs ", ceil_div(placement.bytes[memory], 1024),
             " KiB at once");
    }
  }
}

}  // namespace

void verify_expressible(const Function& function, const Target& target) {
  walk(function.body, [&](const Op& op) {
    if (op.is<Reduce>() && op.as<Reduce>()->combine == Fn::Mul) refuse(target, op, "has no prod");
    if (op.is<Scan>() && op.as<Scan>()->combine != Fn::Add)
      refuse(target, op, "has no cumprod, cummax or cummin");
    verify_types(op, target);
    if ((op.is<Sort>() || op.is<TopK>()) && item_size(op.operands[0].dtype()) > 4)
      refuse(target, op, "cannot order ", op.operands[0].dtype(), " values: cast them to 32 bits");
    if (op.is<Sort>() || op.is<Scan>()) {
      if (!op.axes[op.find(Role::Ordered)].extent.constant())
        refuse(target, op, "cannot ", op.is<Sort>() ? "sort" : "take a running sum",
               " along an axis whose size is dynamic");
    }
    if (op.is<TopK>() && !device_of(target).has_threads && !is_float(op.operands[0].dtype()))
      refuse(target, op, "cannot take the top k of integers: cast them to float32");
  });
}

void verify_plan(const Function& function, const Target& target) {
  walk(function.body, [&](const Op& op) {
    if (op.is<Launch>()) verify_launch(op, target);
  });
}

}  // namespace tilewright::device
