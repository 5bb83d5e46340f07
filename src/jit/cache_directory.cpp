#include "jit/cache_directory.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <string>
#include <system_error>
#include <vector>

#include "jit/files.h"
#include "support/hash.h"
#include "tilewright/error.h"

namespace tilewright::jit {
namespace {

namespace fs = std::filesystem;

constexpr const char* kBuildPrefix = ".tilewright-build-";
constexpr std::chrono::hours kLongestBuild(1);

bool is_entry(const std::string& name) {
  if (name.find_first_not_of("0123456789abcdef") != Hash::kDigits) return false;
  const std::string suffix = name.substr(Hash::kDigits);
  return suffix == kKernelSuffix || suffix == kLibrarySuffix || suffix == kLogSuffix ||
         suffix == kTraceSuffix;
}

}  // namespace

fs::path cache_location() {
  if (const fs::path chosen = path_from("TILEWRIGHT_CACHE_DIR"); !chosen.empty()) return fs::absolute(chosen);
  if (const fs::path caches = path_from("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "tilewright";
  if (const fs::path home = path_from("HOME"); home.is_absolute()) return home / ".cache/tilewright";
  throw CompileError(
      "there is no place for the kernel cache, because HOME is not set: set TILEWRIGHT_CACHE_DIR");
}

void open_cache(const fs::path& directory) {
  create_folders(directory, fs::perms::owner_all);
  struct stat status = {};
  if (stat(directory.c_str(), &status) != 0) throw std::system_error(errno, std::generic_category());
  const bool foreign = status.st_uid != geteuid() && status.st_uid != 0;
  if (foreign || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw CompileError("refusing to run code from the kernel cache " + directory.string() +
                       ", which other users can write: make it private (chmod 700), or set "
                       "TILEWRIGHT_CACHE_DIR to a directory of your own");
  }
}

void trim_cache(const fs::path& directory, uintmax_t max_bytes) {
  struct Entry {
    fs::file_time_type used;
    uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  // Other processes remove files as we go, so no failure here matters.
  std::error_code gone;
  for (const fs::directory_entry& file : fs::directory_iterator(directory, gone)) {
    const std::string name = file.path().filename();
    const fs::file_time_type used = file.last_write_time(gone);
    if (gone) continue;
    if (is_entry(name)) {
      if (const uintmax_t bytes = file.file_size(gone); !gone) entries.push_back({used, bytes, file.path()});
    } else if (name.starts_with(kBuildPrefix) && fs::file_time_type::clock::now() - used > kLongestBuild) {
      fs::remove_all(file.path(), gone);
    }
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uintmax_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > max_bytes) fs::remove(entry.path, gone);
  }
}

CacheUsage cache_usage(const fs::path& directory) {
  CacheUsage usage;
  std::error_code gone;
  for (const fs::directory_entry& file : fs::directory_iterator(directory, gone)) {
    const uintmax_t bytes = file.file_size(gone);
    if (gone || !is_entry(file.path().filename())) continue;
    usage.kernels += file.path().extension() == kKernelSuffix ? 1 : 0;
    usage.bytes += bytes;
  }
  return usage;
}

BuildDirectory::BuildDirectory(const fs::path& cache) {
  std::string pattern = (cache / kBuildPrefix).string() + "XXXXXX";
  if (!mkdtemp(pattern.data())) throw std::system_error(errno, std::generic_category());
  path_ = pattern;
}

BuildDirectory::~BuildDirectory() {
  std::error_code left_for_trim;
  fs::remove_all(path_, left_for_trim);
}

}  // namespace tilewright::jit
