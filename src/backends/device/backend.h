#pragma once

#include "backends/device/device.h"
#include "passes/backend.h"

namespace tilewright::device {

// TileLang, for one kind of accelerator.
class Accelerator : public passes::Backend {
 public:
  explicit Accelerator(Device description);

  const Device device;

  [[nodiscard]] std::span<const passes::Form* const> forms() const override;
  [[nodiscard]] std::vector<int64_t> block_sizes(int64_t longest) const override;
  [[nodiscard]] int64_t shortlist_size(int64_t k, int64_t block) const override;
  [[nodiscard]] std::vector<passes::Choice> starts(const passes::ScheduleSpace& space) const override;
  [[nodiscard]] double estimate(std::span<const ir::Op> ops, std::vector<int64_t> values,
                                const Target& target) const override;

  void check(const ir::Function& function, const Target& target) const override;
  ir::Element row(passes::TaskBuilder& task, const ir::Op& reader, const ir::Expr& operand) const override;
  void finish_task(ir::Function& function, ir::Op& launch, const passes::Group& group,
                   const passes::Schedule& schedule, const Target& target) const override;
  void guard(ir::Function& function, std::vector<ir::Op>& ops, const passes::Version& version) const override;
  std::optional<std::vector<ir::Op>> flatten(ir::Function& function, const ir::Op& loop, const ir::Op& launch,
                                             const Target& target) const override;
  void finish(ir::Function& function, const Target& target,
              const std::function<void(std::string_view)>& done) const override;

  [[nodiscard]] std::string emit(const ir::Function& function, const runtime::Signature& signature,
                                 const Target& target) const override;
};

}  // namespace tilewright::device
