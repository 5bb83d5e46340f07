#include "jit/files.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>

namespace tilewright::jit {

std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, end - 1);
  if (const char* home = std::getenv("HOME"); user.empty() && home && *home) return home + path.substr(end);
  passwd entry = {};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, strings.data(), strings.size(), &found);
  }
  return found ? found->pw_dir + path.substr(end) : path;
}

std::filesystem::path path_from(const char* variable) {
  const char* value = std::getenv(variable);
  return expand_home(value ? value : "");
}

void create_folders(const std::filesystem::path& directory, std::filesystem::perms permissions) {
  if (std::filesystem::is_directory(directory)) return;
  create_folders(directory.parent_path(), permissions);
  if (mkdir(directory.c_str(), static_cast<mode_t>(permissions)) == 0) return;
  const int error = errno == EEXIST ? ENOTDIR : errno;
  // Another process may just have made it.
  if (!std::filesystem::is_directory(directory)) throw std::system_error(error, std::generic_category());
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  if (!file) throw std::system_error(errno, std::generic_category());
}

}  // namespace tilewright::jit
