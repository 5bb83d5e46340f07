// The interpreter's arrays, and the evaluation of expressions over them.
#pragma once

#include "ir/function.h"

namespace tilewright::interpreter {

struct Block {
  DType dtype = DType::Bool;
  char* data = nullptr;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // in bytes
  std::shared_ptr<void> owner;
};

// A walk along one axis: `var` takes the values [first, first + count), and other symbols stay as they are.
struct Line {
  std::optional<Index> var;
  int64_t first = 0;
  int64_t count = 1;
};

using Scalars = std::vector<ir::Scalar>;

class Memory {
 public:
  explicit Memory(const ir::Function& function) : symbols_(function.next_id), blocks_(function.next_id) {}

  // If set, this hears of each element that is read or written, by its number in row-major order.
  std::function<void(const ir::Value& array, int64_t element, bool written)> observe;

  int64_t value(const Index& index);
  void set(const Index& symbol, int64_t value);
  // Sets the axes' variables to each point in turn.
  void for_each_point(std::span<const ir::Axis> axes, const std::function<void()>& visit);

  Block& block(const ir::Value& array) { return blocks_[array->id]; }
  void attach(const ir::Value& buffer, void* data);
  void allocate(const ir::Value& array);

  Scalars evaluate(const ir::Expr& expr, const Line& line);
  Scalars load(const ir::Element& element, const Line& line);
  void store(const ir::Element& element, const Line& line, const Scalars& values);

 private:
  // These give nothing, or null, where an optional lookup is -1.
  std::optional<int64_t> position(const Index& index);
  template <class Visit>
  void for_each_position(const Index& index, const Line& line, const Visit& visit);
  std::vector<char*> addresses(const ir::Element& element, const Line& line, bool writing);

  std::vector<int64_t> symbols_;
  std::vector<Block> blocks_;
};

}  // namespace tilewright::interpreter
