// The directory that holds compiled kernels. Many processes use it at once, with no lock.
#pragma once

#include <cstdint>
#include <filesystem>

namespace tilewright::jit {

// Each of its files is named by a hash and one of these.
inline constexpr const char* kKernelSuffix = ".kernel";  // where the pieces of a kernel are
inline constexpr const char* kLibrarySuffix = ".so";     // some pieces
inline constexpr const char* kLogSuffix = ".log";        // where each piece is, or what each search found
inline constexpr const char* kTraceSuffix = ".trace";    // what tracing a model gave

// TILEWRIGHT_CACHE_DIR, or else tilewright under XDG_CACHE_HOME or ~/.cache, as an absolute path.
std::filesystem::path cache_location();

// Creates `directory` for this user alone, if it is missing. Throws std::system_error if that fails, and
// CompileError if someone else could put code in it.
void open_cache(const std::filesystem::path& directory);

// Removes the least recently used files beyond `max_bytes`, and what killed builds left behind. Files that
// are not ours are never touched: the user may have named a directory with other things in it.
void trim_cache(const std::filesystem::path& directory, uintmax_t max_bytes);

struct CacheUsage {
  int64_t kernels = 0;
  uintmax_t bytes = 0;
};
CacheUsage cache_usage(const std::filesystem::path& directory);

// A private directory inside the cache, so on its file system, for one build. Throws std::system_error.
class BuildDirectory {
 public:
  explicit BuildDirectory(const std::filesystem::path& cache);
  BuildDirectory(const BuildDirectory&) = delete;
  BuildDirectory& operator=(const BuildDirectory&) = delete;
  ~BuildDirectory();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace tilewright::jit
