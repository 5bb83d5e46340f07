// Python source in the making.
#pragma once

#include <functional>

#include "ir/function.h"
#include "support/support.h"

namespace tilewright::tilelang {

// Whether Python or a generated module has a use for this name; and whether they or TileLang's C++ have.
bool is_reserved_in_python(const std::string& name);
bool is_reserved(const std::string& name);

// A string literal, in ASCII if the text is not UTF-8.
std::string string_literal(std::string_view content);
std::string tuple(const std::vector<std::string>& items);
std::string shape_of(const std::vector<int64_t>& sizes);  // a tuple, of at least one

class Python {
 public:
  explicit Python(size_t depth = 0) : depth_(depth) {}

  template <class... Parts>
  void line(const Parts&... parts) {
    write(text(parts...));
  }
  // `head` lacks its colon.
  void block(const std::string& head, const std::function<void()>& body);
  // The same in two steps, for a block that lasts as long as the one around it.
  void open(const std::string& head);
  void comment(std::string_view content);
  void append(const Python& other);

  [[nodiscard]] size_t depth() const { return depth_; }
  [[nodiscard]] const std::string& source() const { return source_; }

 private:
  void write(const std::string& content);

  std::string source_;
  size_t depth_;
  bool is_empty_ = false;  // the innermost block has no statement yet
};

}  // namespace tilewright::tilelang
