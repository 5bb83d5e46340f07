#include "backends/device/tilelang/python.h"

#include "backends/reserved.h"

namespace tilewright::tilelang {

bool is_reserved_in_python(const std::string& name) {
  constexpr std::string_view kWords =
      " False None True and as assert async await break class continue def del elif else except finally for"
      " from global if import in is lambda nonlocal not or pass raise return try while with yield"
      " Exception IndexError TypeError ValueError ImportError RuntimeError bool dict enumerate float getattr "
      "hasattr int isinstance"
      " iter len list max min next object range set str sum tuple type zip"
      " CORES DEVICE DIGEST PLATFORM T TARGET ctypes functools launch launches pathlib status tilelang "
      "torch ";
  return kWords.find(" " + name + " ") != std::string_view::npos;
}

bool is_reserved(const std::string& name) {
  constexpr std::string_view kWords =
      " blockIdx errno fftsAddr half mbarrier pipe program stderr stdin stdout stream threadIdx tw_exp2 "
      "uchar uint ushort "
      "workspace ";
  constexpr std::array<std::string_view, 9> kVectors{"char",     "double", "float", "half",     "int",
                                                     "longlong", "short",  "uint",  "ulonglong"};
  // Headers make macros of capitals and types of the next two kinds, and TileLang names its tensor maps so.
  const bool may_clash = (name.size() > 2 && name[0] < 'a' && !name.ends_with('_')) || name.ends_with("_t") ||
                         (name.back() <= '9' && contains(kVectors, name.substr(0, name.size() - 1))) ||
                         name.ends_with("_desc");
  return may_clash || is_reserved_in_python(name) || (tilewright::is_reserved(name) && name != "task") ||
         name.starts_with("ascend_") || name.starts_with("tmp_ub") ||
         kWords.find(" " + name + " ") != std::string_view::npos;
}

std::string string_literal(std::string_view content) {
  std::string out = "\"";
  for (const char c : content) {
    if (c == '"' || c == '\\') out += '\\';
    const bool is_control = (c >= 0 && c < ' ') || c == '\x7f';
    out += is_control ? text("\\x", c / 16, std::hex, c % 16) : std::string(1, c);
  }
  return out + '"';
}

std::string tuple(const std::vector<std::string>& items) {
  return text("(", join(items), items.size() == 1 ? ",)" : ")");
}

std::string shape_of(const std::vector<int64_t>& sizes) {
  return sizes.size() < 2 ? text("(", sizes.empty() ? 1 : sizes[0], ",)") : text("(", join(sizes), ")");
}

void Python::write(const std::string& content) {
  if (!content.empty()) source_ += std::string(4 * depth_, ' ') + content;
  source_ += '\n';
  is_empty_ = is_empty_ && (content.empty() || content[0] == '#');
}

void Python::open(const std::string& head) {
  line(head, ":");
  ++depth_;
  is_empty_ = true;
}

void Python::block(const std::string& head, const std::function<void()>& body) {
  const size_t outer = depth_;
  open(head);
  body();
  if (is_empty_) line("pass");
  depth_ = outer;
}

void Python::comment(std::string_view content) {
  std::string safe(content);
  std::ranges::replace_if(safe, [](char c) { return c < ' ' || c > '~'; }, '_');  // a line break would end it
  line("# ", safe);
}

void Python::append(const Python& other) {
  source_ += other.source_;
  is_empty_ = is_empty_ && other.source_.empty();
}

}  // namespace tilewright::tilelang
