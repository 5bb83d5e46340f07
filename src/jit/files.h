// Whole files, and their paths.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tilewright::jit {

// With a leading ~ or ~user as that home directory, as a shell would have it if there were no quotes.
std::string expand_home(const std::string& path);

// The path in an environment variable, which is empty if that is not set.
std::filesystem::path path_from(const char* variable);

// Makes the directory and those above it that are missing, with at most these permissions. Throws
// std::system_error.
void create_folders(const std::filesystem::path& directory, std::filesystem::perms permissions);

// Empty if the file cannot be read.
std::string read_file(const std::filesystem::path& path);

// Makes the directories above it too. Throws std::system_error.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tilewright::jit
