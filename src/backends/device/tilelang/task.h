// A launch as a TileLang program: what is the same on every device. That is its signature, its indices, its
// scalar expressions and its control flow.
#pragma once

#include "backends/device/placement.h"
#include "backends/device/tilelang/scalars.h"
#include "ir/effects.h"
#include "ir/names.h"

namespace tilewright::tilelang {

using device::device_of;
using device::Memory;

// What all the parts of a module share.
struct Module {
  const ir::Function& function;  // Tile IR
  const Target& target;
  Ranges ranges{function};
  ir::Values floats;  // the arguments that are Python floats
};

// A written program, and what the launcher must pass to it, in this order.
struct Stage {
  struct Tensor {
    ir::Value buffer;
    bool is_matrix = false;      // as Ascend takes any tensor
    std::optional<Index> width;  // of that; none for a single row
    bool is_boxed = false;       // a GPU's copy engine reads it
  };

  std::string source;
  std::vector<Tensor> tensors;
  std::vector<Index> integers;
  std::vector<ir::Value> floats;
  std::vector<std::string> extras;  // in the launcher's terms
  bool takes_status = false;        // and the number of the launch
  bool can_fail = false;
};

class TaskWriter {
 public:
  // Tasks may have to skip their work if a launch before this one has failed.
  TaskWriter(const Module& module, const ir::Op& launch, int number, bool may_skip);
  TaskWriter(const TaskWriter&) = delete;
  TaskWriter& operator=(const TaskWriter&) = delete;
  virtual ~TaskWriter() = default;

  Stage write();

 protected:
  using Conditions = std::vector<std::string>;
  using Body = std::function<void()>;

  // ---- What a device decides.
  // Adds to `stage_` the tensors that the body has used, and gives their parameters.
  virtual std::vector<std::string> tensors(Python& sizes) = 0;
  // Opens the kernel, allocates the tiles and runs `body` for each task, whose number it has named `task`.
  virtual void kernel(const std::string& count, const std::string& task,
                      const std::function<void()>& body) = 0;
  // Names the point of the grid that is task number `task`. By default they are in row-major order.
  virtual void place_in_grid(const std::string& task, const std::vector<std::string>& extents);
  // Gives an integer a name that stays one. TileLang would put the formula in every use of a plain name.
  virtual void hold(const std::string& name, const std::string& value, DType dtype) = 0;
  // Likewise, even where `hold` has to give the formula.
  virtual void assignable(const std::string& name, const std::string& value, DType dtype) {
    hold(name, value, dtype);
  }
  virtual void primitive(const ir::Op& op) = 0;
  virtual void copy(const ir::Value& from, const ir::Value& to) = 0;
  // The rest of the task, or at least of this region, is skipped if `condition` holds. `then` comes first.
  virtual void leave_if(const std::string& condition, const std::function<void()>& then) = 0;
  virtual void report(int failure, const std::vector<std::string>& values) = 0;
  virtual void meet(const ir::Op& join) = 0;
  virtual std::string item(const ir::Element& element) = 0;
  // When a read may happen.
  virtual Conditions read_conditions(const ir::Element& element) = 0;
  virtual Conditions read_conditions(const ir::Iota& position) { return presences({position.index}); }

  // Whether the code in hand has anything to do with `op`.
  virtual bool concerns(const ir::Op& /*unused*/) { return true; }
  // Writes the first of these, or the first few, and says how many.
  virtual size_t write_some(std::span<const ir::Op> ops) {
    operation(ops[0]);
    return 1;
  }
  // Writes a loop of `count` iterations. `body` writes one.
  virtual void counted_loop(const ir::Op& loop, const std::string& count, const std::function<void()>& body) {
    block(text("for ", name(loop.axes[0].var), " in T.serial(", count, ")"), body);
  }
  virtual Code load(const ir::Element& element);
  virtual void choose(const std::string& condition, const Body& then, const Body& otherwise) {  // maybe null
    block("if " + condition, then);
    if (otherwise) block("else", otherwise);
  }
  virtual void before_loop() {}
  virtual void end_iteration(const ir::Op& /*unused*/) {}
  virtual std::string branch_condition(const Index& x) { return condition(x); }
  virtual void after_loop(const ir::Op& /*unused*/) {}
  virtual std::string constant(ir::Scalar value) { return literal(value); }

  // ---- What it can use.
  const std::string& name(const ir::Value& array);
  std::string name(const Index& symbol) { return names_.of(*ir::as_symbol(symbol)); }
  // One that is known to fit in 32 bits wherever it matters, such as a position in an array.
  std::string index(const Index& x);
  // One that may not. The result is an int32 if `narrow`.
  std::string number(const Index& x, bool narrow);
  std::string condition(const Index& x);  // that it is positive
  // That each optional lookup in it is present.
  Conditions presences(const std::vector<Index>& at);
  // This writes a statement for each part that is used twice.
  Code value(const ir::Expr& expr, Latitude latitude = {});
  void operation(const ir::Op& op);
  void region(const ir::Region& body, const std::vector<ir::Value>& yield_to = {});
  void block(const std::string& head, const std::function<void()>& body) { out_.block(head, body); }
  [[nodiscard]] bool needs_good_indices(const ir::Op& op) const;
  void set(const Index& var, const Index& value) { fixed_.set(var, value); }

  const Module& module_;
  const ir::Op& launch_;
  const device::Placement placement_;
  const ir::Syntax syntax_;
  std::vector<ir::Value> buffers_;  // in global memory
  std::map<int, Index> free_;       // symbols from outside
  ir::Names names_{is_reserved};
  Python out_{2};
  Stage stage_;
  std::vector<std::string> extra_parameters_;
  int loops_ = 0;  // how many are open
  const ir::Op* innermost_ = nullptr;
  bool notes_bad_indices_ = false;

 private:
  void find_parameters();
  [[nodiscard]] bool is_int64(const ir::Atom& atom) const;  // as it is declared
  [[nodiscard]] bool has_int64(const Index& x) const;
  std::string spell(const Index& x, bool wide);
  void loop(const ir::Op& op);
  void copy_all(const std::vector<ir::Value>& from, const std::vector<ir::Value>& to);

  int number_;
  bool may_skip_;
  ir::Substitution fixed_;  // axes of one point
  ir::Location last_location_;
};

Stage write_for_threads(const Module& module, const ir::Op& launch, int number, bool may_skip);
Stage write_for_cores(const Module& module, const ir::Op& launch, int number, bool may_skip);

}  // namespace tilewright::tilelang
