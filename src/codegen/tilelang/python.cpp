#include "codegen/tilelang/python.h"

#include "codegen/cpu/source.h"

namespace tilewright::tilelang {

bool is_reserved(const std::string& name) {
  constexpr std::string_view kWords =
      " False None True as assert async await def del elif except finally from global in is lambda nonlocal"
      " pass raise with yield"
      " DEVICE T TARGET ValueError float functools int kernel max min range status tilelang torch"
      " INFINITY NAN blockIdx half threadIdx uint workspace ";
  return (cpu::is_reserved(name) && name != "task") ||
         kWords.find(" " + name + " ") != std::string_view::npos;
}

std::string quoted(std::string_view content) {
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
