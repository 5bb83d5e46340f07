// The files of the cache and of saved kernels. Each ends with a checksum.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "jit/cache_directory.h"

namespace tilewright::jit {

// The contents, if the checksum matches. Marks a file of the cache as recently used.
std::optional<std::string> read_entry(const std::filesystem::path& file);

// Racing writers write equivalent files, and a reader sees a whole file or none. Throws std::system_error.
void publish(const std::filesystem::path& file, const std::string& contents, const BuildDirectory& build,
             std::filesystem::perms permissions = std::filesystem::perms::owner_read |
                                                  std::filesystem::perms::owner_write);

}  // namespace tilewright::jit
