// A task on a matrix core and its two vector cores, which all follow its control flow: their parameters,
// their scalar units, and what passes between them. A task without a product needs only one vector core.
#pragma once

#include "backends/device/tilelang/task.h"

namespace tilewright::tilelang {

class CoreWriter : public TaskWriter {
 public:
  using TaskWriter::TaskWriter;

 protected:
  // Any of a vector core's own instructions.
  virtual void instruction(const ir::Op& op, device::Instruction kind) = 0;

  [[nodiscard]] const device::Allocation& allocation(const ir::Value& array) const {
    return placement_.allocations.at(array);
  }
  // A buffer of the emitter's own. There is one for each hint, shape and type.
  std::string scratch(const std::string& hint, const std::vector<int64_t>& shape, std::string_view dtype);
  // `code` as it may stand anywhere. TileLang writes a choice that reads memory as statements, even in the
  // middle of another one.
  std::string settled(const std::string& code);
  // The slices of global memory that `element` covers as `axes` of `op` run, of which there are at most two.
  std::string slices(const ir::Element& element, const ir::Op& op, const std::vector<int>& axes);
  // Runs `body` only if no axis of `op` is empty. TileLang takes a size of 0 for the whole.
  void unless_empty(const ir::Op& op, const std::function<void()>& body);
  // The scalar unit is not among the pipes that TileLang reliably keeps in order.
  void barrier();
  std::string variable(const std::string& hint);
  void put(const ir::Element& target, const std::string& code);

  std::string item(const ir::Element& element) override;
  std::string constant(ir::Scalar value) override;
  void copy(const ir::Value& from, const ir::Value& to) override;
  void report(int failure, const std::vector<std::string>& values) override;

  ir::Values contested_;   // global buffers that are written, and touched again
  bool is_still_ = false;  // there has been a barrier, and no instruction since

 private:
  enum class Core : uint8_t { Matrix, Vector, Idle };

  std::vector<std::string> tensors(Python& sizes) override;
  void kernel(const std::string& count, const std::string& task, const std::function<void()>& body) override;
  void hold(const std::string& name, const std::string& value, DType dtype) override;
  void primitive(const ir::Op& op) override;
  void leave_if(const std::string& condition, const std::function<void()>& then) override;
  void meet(const ir::Op& join) override;
  Conditions read_conditions(const ir::Element& element) override { return presences(element.at); }
  bool concerns(const ir::Op& op) override;
  void after_loop(const ir::Op& op) override;

  void allocate_tiles();
  void declare(const std::string& name, const std::string& allocation);
  std::string matrix(const ir::Value& buffer, const std::optional<Index>& width);
  std::string place(const ir::Element& element);
  std::string mailbox(const ir::Op& op, const ir::Value& tile);
  void fetch(const ir::Op& op);
  void multiply(const ir::Op& op);
  void send(const ir::Op& op);
  void receive(const ir::Op& op);

  Core core_ = Core::Vector;
  std::string core_name_;
  Python allocations_{3};
  std::set<std::string> declared_;
  std::map<std::string, std::string> own_names_;  // by what they are for
  std::vector<std::string> matrices_;             // the name of each of the stage's tensors
};

}  // namespace tilewright::tilelang
