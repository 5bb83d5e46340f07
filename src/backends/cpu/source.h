// The statements of a generated function, and how indices, elements and names are spelled in it.
#pragma once

#include "backends/cpu/module.h"
#include "ir/effects.h"
#include "ir/function.h"
#include "ir/names.h"
#include "support/support.h"

namespace tilewright::cpu {

class Source {
 public:
  explicit Source(Module& module);

  template <class... Parts>
  void line(const Parts&... parts) {
    write(text(parts...));
  }
  // Writes `head {`, then what `body` writes, indented and in a scope of names, then `}tail`.
  void block(const std::string& head, const std::function<void()>& body, std::string_view tail = "");

  std::string index(const Index& x);
  // The same, after declaring variables for `x` and its parts, so that no formula is worked out twice.
  std::string once(const Index& x);
  // A length that tilelib can specialise on, if it is a constant.
  std::string extent(const Index& x);
  std::string loop_head(const ir::Axis& axis);
  // The condition that none of these optional lookups is -1.
  std::string present(const std::vector<Index>& guards);
  std::string pointer(const ir::Element& element);
  std::string item(const ir::Element& element);

  // Hoists the lookups and elements of `ops` that do not depend on `var` into variables, which `body` then
  // uses. The C++ compiler cannot move them out of a loop that stores.
  void hoist(std::span<const ir::Op> ops, const Index& var, const std::function<void()>& body);

  // A piece takes these from its closure: a number that differs from one use of the same code to another,
  // such as that of a failure; another piece; and a large function of tilelib, which is compiled only once.
  std::string number(int64_t value, std::string_view hint);
  std::string stage(int64_t number);  // a launch's number, relative to the first launch of the piece
  std::string piece(int position);
  std::string routine(const std::string& instance) { return piece(module_.add_routine(instance)); }
  // The same for a routine that `define` writes, given its name. Equal keys mean equal routines.
  std::string routine(const std::string& key, const std::string& hint, const std::string& type,
                      const std::function<ir::Listing(const std::string&)>& define);
  struct Import {
    std::string name;
    int piece = -1;
    int64_t number = 0;     // unless it is a piece
    std::string_view hint;  // a literal
  };

  ir::Listing take() && { return std::move(listing_); }

  ir::Names names;
  ir::Formulas formulas;  // those that `once` has declared, and that are still in scope
  std::vector<Import> imports;
  ir::FixedIndices fixed;          // in a piece, the pointer to an outer buffer has these added already
  std::span<const ir::Op> origin;  // of the lines that are written from now on

 private:
  void write(const std::string& content);
  const std::string& bind(const Index& x);
  void bind_parts(const Index& x);
  std::string offset(const ir::Element& element);

  Module& module_;
  std::map<Index, std::string, ir::IndexLess> hoisted_;
  std::vector<std::pair<ir::Element, std::string>> items_;
  ir::Listing listing_;
  size_t depth_ = 1;
};

// Any text, as one line of comment.
std::string comment(std::string_view content);
std::string type_name(DType dtype);
std::string literal(ir::Scalar value);

}  // namespace tilewright::cpu
