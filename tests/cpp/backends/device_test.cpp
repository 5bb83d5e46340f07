// A plan for an accelerator passes the verifier, and fails it on any device that has less.
#include "backends/device/backend.h"

#include <gmock/gmock.h>

#include "backends/device/targets.h"
#include "backends/device/verify_plan.h"
#include "passes/kernels.h"
#include "passes/pipeline.h"

namespace tilewright::test {
namespace {

using device::Device;
using device::Memory;
using testing::HasSubstr;
using testing::ThrowsMessage;

class DevicePlan : public testing::Test {
 protected:
  void plan(std::string_view name) {
    target_ = device::find_target(name);
    function_ =
        passes::lower(trace([](Builder& b) {
                        const Tensor x = b.argument("x", DType::BFloat16, {512, 256});
                        return std::vector{relu(matmul(x, b.argument("w", DType::BFloat16, {256, 512})))};
                      }),
                      target_);
  }

  void expect_refused(const std::function<void(Device&)>& change, const std::string& message) const {
    Device description = device::device_of(target_);
    change(description);
    const device::Accelerator backend(description);
    Target lesser = target_;
    lesser.backend = &backend;
    EXPECT_THAT([&] { device::verify_plan(function_, lesser); },
                ThrowsMessage<CompileError>(HasSubstr(message)));
  }

 private:
  Target target_;
  ir::Function function_;
};

TEST_F(DevicePlan, MustFitEachMemoryOfAnAscend) {
  plan("ascend-a2");
  for (const auto& [memory, name] :
       {std::pair(Memory::Shared, "vector buffer"), std::pair(Memory::Operands, "L1"),
        std::pair(Memory::Left, "L0A"), std::pair(Memory::Right, "L0B"), std::pair(Memory::Sums, "L0C")}) {
    expect_refused([which = memory](Device& device) { device.bytes[which] = 1024; },
                   std::string("has 1 KiB of ") + name);
  }
}

TEST_F(DevicePlan, MustFitTheRegistersOfAGpu) {
  plan("cuda");
  expect_refused([](Device& device) { device.bytes[Memory::Registers] = 1024; }, "has 1 KiB of registers");
}

TEST_F(DevicePlan, MustHaveTheDevicesAlignmentAndTypes) {
  plan("ascend-a3");
  expect_refused([](Device& device) { device.row_bytes = 1 << 14; },
                 "needs rows of a multiple of 16384 bytes");
  expect_refused([](Device& device) { device.multiplied = {DType::Float16}; }, "no matrix unit for bfloat16");
  expect_refused([](Device& device) { device.stored = {DType::Float32}; }, "has no bfloat16");
}

}  // namespace
}  // namespace tilewright::test
