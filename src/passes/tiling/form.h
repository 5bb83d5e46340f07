// The forms of a product: the ways in which a Contract can run on one tile. Each back end lists its own.
#pragma once

#include "passes/tiling/group.h"
#include "passes/tiling/task_builder.h"

namespace tilewright::passes {

class Form {
 public:
  // Tuning records store `name`, and explanations show `description`.
  constexpr Form(std::string_view name, std::string_view description)
      : name(name), description(description) {}
  Form(const Form&) = delete;
  Form& operator=(const Form&) = delete;
  virtual ~Form() = default;

  const std::string_view name;
  const std::string_view description;

  // Whether it is for such a Contract or ExpContract at all.
  [[nodiscard]] virtual bool takes(const ir::Op& producer) const { return !ir::decodes(producer); }
  // The type that it multiplies operands of this type in. It holds them exactly.
  [[nodiscard]] virtual DType operand_type(DType operand, const Target& target) const = 0;
  // Whether a tile has only `depth_axis` of the reduced axes, and takes the others one point at a time.
  [[nodiscard]] virtual bool has_one_depth() const { return true; }
  // A block for each axis, from which to start the search, if the usual sizes suit this form badly.
  [[nodiscard]] virtual std::vector<int64_t> first_blocks(const ir::Op& /*producer*/) const { return {}; }
  // The producer as this form wants to see it, possibly with the producers of its operands inlined.
  [[nodiscard]] virtual ir::Op prepare(const ir::Op& producer, const Group& /*group*/) const {
    return producer;
  }
  // Places a Contract over one tile, after whatever brings its operands into the layouts that it wants. The
  // sum starts from `onto`, unless that is null. Throws Unschedulable if the form does not suit the tile.
  virtual ir::Value place(TaskBuilder& task, ir::Op op, const std::string& result,
                          const ir::Value& onto) const = 0;

  // Whether it copies its operands to a unit of its own, and can round them on the way.
  [[nodiscard]] virtual bool stages_operands() const { return false; }
  // Whether each block of `producer` accumulates into the sums in place. Only then is `place` given `onto`.
  [[nodiscard]] virtual bool accumulates(const ir::Op& /*producer*/, const Target& /*target*/) const {
    return false;
  }
  // If so, the axis of a tile that must be innermost in those sums. May throw Unschedulable.
  [[nodiscard]] virtual int innermost_of_sums(const ir::Op& op) const { return op.lane; }
};

// A reduction of elementwise products, which suits any tile on any machine.
class PlainForm : public Form {
 public:
  constexpr PlainForm() : Form("plain", "a plain sum of products") {}

  [[nodiscard]] DType operand_type(DType operand, const Target& target) const override;
  [[nodiscard]] bool has_one_depth() const override { return false; }
  ir::Value place(TaskBuilder& task, ir::Op op, const std::string& result,
                  const ir::Value& onto) const override;
};

// The longest reduced axis, which the inner loop of a product runs along.
const ir::Axis& depth_axis(const ir::Op& contract);

// The length assumed for a run-time axis when choosing a layout.
inline constexpr int64_t kLongAxis = 8192;

// The narrowest type that holds `operand` exactly and that the target has dot products for.
DType dot_type(DType operand, const Target& target);

}  // namespace tilewright::passes
