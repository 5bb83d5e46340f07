// The points of one operation, as a block of threads runs them: their loops, their guards and their loads.
#pragma once

#include "backends/device/tilelang/block.h"
#include "backends/device/tilelang/layouts.h"

namespace tilewright::tilelang {

class PointWriter : public BlockWriter {
 public:
  using BlockWriter::BlockWriter;

 protected:
  // `is_private`: the body writes only what each thread has its own copy of.
  void parallel(const std::function<void()>& body, bool is_private = false);
  // That the point in hand is valid along those open loops that `matters` picks.
  Conditions valid(const std::function<bool(const ir::Axis&)>& matters);
  std::string point();  // as a subscript
  Code value(const ir::Expr& expr);
  // Fills a tile of the open loops' shape. Gives its item at the point in hand.
  std::string in_registers(const std::string& hint, DType dtype, const std::function<Code()>& compute);
  // Whether it moves at full speed only in a loop of its own.
  [[nodiscard]] bool is_narrow(const ir::Element& element) const;
  // Brings into registers those operands that would be slow to read where they are used.
  void load_apart();

  const ir::Op* op_ = nullptr;
  device::Nest nest_;
  bool is_guarded_ = false;                                  // the point in hand is known to be valid
  std::vector<std::pair<ir::Element, std::string>> loaded_;  // by load_apart

 private:
  Code load(const ir::Element& element) override;
  Conditions read_conditions(const ir::Element& element) override;
  Conditions read_conditions(const ir::Iota& position) override;

  const Layouts layouts_{placement_};
};

}  // namespace tilewright::tilelang
