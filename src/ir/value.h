// The arrays that operations produce and read.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/index.h"
#include "ir/scalar.h"

namespace tilewright::ir {

using Shape = std::vector<Index>;

enum class Space : uint8_t {
  Tensor,  // Tensor IR: defined once, by one operation, with no storage assigned
  Tile,    // Tile IR: defined once, in a worker's scratch
  Buffer,  // both: memory, which Store changes; an argument, a result or workspace
};

struct Array {
  int id = -1;
  std::string name;  // a hint for people: any text, not unique, maybe empty
  Space space = Space::Tensor;
  DType dtype = DType::Float32;
  Shape shape;    // of a tile: its valid extent
  Shape strides;  // buffers and tiles, in elements

  // Tiles only.
  Shape capacity;  // a bound on the shape: constants, except along an axis that is sorted or scanned
  int panel = 0;   // if not 0, the last two axes are packed for a matmul that is this many vectors wide
  std::optional<Index> packed_bytes;  // its size when packed
  std::optional<Index> offset;        // bytes into the scratch; none if it never leaves the registers

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
};

// An array's identity is its address.
using Value = std::shared_ptr<Array>;

struct ValueLess {
  bool operator()(const Value& a, const Value& b) const { return a->id < b->id; }
};

// value[at...]. The code that builds one must keep the indices within the shape.
struct Element {
  Value value;
  std::vector<Index> at;
  friend bool operator==(const Element&, const Element&) = default;
};

// An element of an integer array, as an index: this is all that a gather or a scatter is. `bounds` is what
// the caller knows of its value, by a Validate or from its type.
//
// An `optional` lookup may also be -1, whatever `bounds` say. Then whatever has it among its indices touches
// no memory: a read or an iota gives 0, and a Store skips that point.
Index lookup(const Element& element, Interval bounds, bool optional = false);
inline Element looked_up(const Atom& atom) { return {atom.array, atom.operands}; }
bool has_lookup(const Index& index);
bool has_lookup(const Element& element);

Shape row_major_strides(const Shape& shape);
// The same, except that dimension `innermost` is moved to the end. If that is -1, none is.
Shape dense_strides(const Shape& shape, int innermost);
// How many elements from the start of its buffer or tile `element` lies.
Index address(const Element& element);

}  // namespace tilewright::ir
