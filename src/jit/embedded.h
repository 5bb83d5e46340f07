// What the build embeds in the library, so that an installation needs no files besides it.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tilewright::jit {

struct EmbeddedFile {
  std::string_view path;  // from the root of the repository
  std::string_view text;

  // GCC passes the path of a file that has inline assembly to the assembler unescaped, where a quote or a
  // line break in it would start code. So the file tells the compiler a name without the directory that it is
  // in.
  [[nodiscard]] std::string for_any_directory() const {
    return "#line 1 \"" + std::string(path) + "\"\n" + std::string(text);
  }
};

// tilelib, and the sources of the runtime, which exported kernels take with them.
std::span<const EmbeddedFile> embedded_files();

// The package's, such as "0.1.0".
std::string_view version();
// Changes whenever Tilewright's own sources do, and with them the code that it would generate.
std::string_view source_digest();
// The same for tilelib alone.
std::string_view tilelib_digest();

}  // namespace tilewright::jit
