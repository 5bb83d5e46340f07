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

  [[nodiscard]] int64_t value(const Index& index) const { return ir::evaluate(index, symbols_); }
  void set(const Index& symbol, int64_t value);

  Block& block(const ir::Value& array) { return blocks_[array->id]; }
  void attach(const ir::Value& buffer, void* data);
  void allocate(const ir::Value& array);

  Scalars evaluate(const ir::Expr& expr, const Line& line);
  Scalars load(const ir::Element& element, const Line& line);
  void store(const ir::Element& element, const Line& line, const Scalars& values);

 private:
  std::vector<int64_t> positions(const Index& index, const Line& line);
  std::vector<char*> addresses(const ir::Element& element, const Line& line);

  std::vector<int64_t> symbols_;
  std::vector<Block> blocks_;
};

}  // namespace tilewright::interpreter
