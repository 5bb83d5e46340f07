// Whole files.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tilewright::jit {

// Empty if the file cannot be read.
std::string read_file(const std::filesystem::path& path);

// Makes the directories above it too. Throws std::system_error.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tilewright::jit
