// What the build embeds in the library, so that an installation needs no files besides it.
#pragma once

#include <span>
#include <string_view>

namespace tilewright::jit {

struct EmbeddedFile {
  std::string_view path;  // as generated code includes it
  std::string_view text;
};

std::span<const EmbeddedFile> tilelib_headers();

// Changes whenever Tilewright's own sources do, and with them the code that it would generate.
std::string_view source_digest();

}  // namespace tilewright::jit
