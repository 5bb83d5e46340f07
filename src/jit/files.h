// Whole files, and their paths.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tilewright::jit {

// With a leading ~ or ~user as that home directory, as a shell would have it if there were no quotes.
std::string expand_home(const std::string& path);

// Empty if the file cannot be read.
std::string read_file(const std::filesystem::path& path);

// Makes the directories above it too. Throws std::system_error.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tilewright::jit
