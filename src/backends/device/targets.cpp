#include "backends/device/targets.h"

#include "backends/device/backend.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using enum DType;

void add(Device& device, Memory memory, std::string_view name, int64_t kibibytes) {
  device.names[memory] = name;
  device.bytes[memory] = kibibytes << 10;
}

// An H100.
Device hopper() {
  Device device{
      .has_threads = true,
      .stored = {Bool, Int8, UInt8, Int16, Int32, Int64, Float8E4M3FN, Float16, BFloat16, Float32, Float64},
      // Its units round float32 operands, and sum FP8 products in fewer bits than float32 has.
      .multiplied = {Int8, Float16, BFloat16},
      .most_resident = 32,
      .lanes = 128,
      .products = 2000,
      .core_bandwidth = 38,
      .memory_bandwidth = 1700,
      .load_cycles = 700,
      .operation_cycles = 30,
      .launch_cycles = 6000};
  add(device, Memory::Registers, "registers", 256);
  add(device, Memory::Shared, "shared memory", 227);
  return device;
}

// The A2 and the A3, which have the same cores.
Device ascend() {
  Device device{.row_bytes = 32,
                .stored = {Bool, Int8, UInt8, Int16, Int32, Int64, Float16, BFloat16, Float32},
                .multiplied = {Float16, BFloat16},
                .vector_cores = 2,
                .lanes = 64,
                .products = 4096,
                .core_bandwidth = 48,
                .memory_bandwidth = 850,
                .load_cycles = 400,
                .operation_cycles = 30,
                .launch_cycles = 20000};
  add(device, Memory::Shared, "vector buffer", 184);
  add(device, Memory::Operands, "L1", 512);
  add(device, Memory::Left, "L0A", 64);
  add(device, Memory::Right, "L0B", 64);
  add(device, Memory::Sums, "L0C", 128);
  device.bytes[Memory::Operands] -= 256;  // which TileLang keeps back
  return device;
}

// What the passes ask of any target is answered as for a small CPU core, which makes a recurrence's state a
// few dozen items for each thread.
Target describe(std::string name, const Accelerator& backend, int cores, int64_t cache_bytes) {
  return {.name = std::move(name),
          .vector_bytes = backend.device.has_threads ? 32 : 64,
          .dot_bfloat16 = true,
          .l1_bytes = 32 << 10,
          .l2_bytes = cache_bytes,
          .cores = cores,
          .backend = &backend};
}

}  // namespace

const Target& find_target(std::string_view name) {
  static const Accelerator kHopper(hopper());
  static const Accelerator kAscend(ascend());
  static const std::array kTargets{describe("cuda", kHopper, 132, 40 << 20),
                                   describe("ascend-a2", kAscend, 24, 96 << 20),
                                   describe("ascend-a3", kAscend, 24, 96 << 20)};
  const auto* found = std::ranges::find(kTargets, name, &Target::name);
  if (found != kTargets.end()) return *found;
  throw ValueError(text("there is no target '", name, "'; choose from ",
                        join(kTargets, ", ", [](const Target& x) { return x.name; })));
}

}  // namespace tilewright::device
