#include "jit/entries.h"

#include <system_error>

#include "jit/files.h"
#include "support/hash.h"

namespace tilewright::jit {
namespace {

namespace fs = std::filesystem;

// The loader ignores it, and would crash on a damaged library. It covers the name, so that an intact file
// under the wrong name fails too.
std::string checksum(const fs::path& file, std::string_view contents) {
  return Hash().add(file.filename().string()).add(contents).hex();
}

// Saved kernels are never evicted, and they alone are for others to read.
bool is_cached(const fs::path& file) {
  std::error_code gone;
  return (fs::status(file, gone).permissions() & fs::perms::others_read) == fs::perms::none;
}

}  // namespace

std::optional<std::string> read_entry(const fs::path& file) {
  const std::string bytes = read_file(file);
  if (bytes.size() <= Hash::kDigits) return std::nullopt;
  std::string contents = bytes.substr(0, bytes.size() - Hash::kDigits);
  if (!bytes.ends_with(checksum(file, contents))) return std::nullopt;
  std::error_code ignored;
  if (is_cached(file)) fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
  return contents;
}

void publish(const fs::path& file, const std::string& contents, const BuildDirectory& build,
             fs::perms permissions) {
  const fs::path staged = build.path() / "entry";
  write_file(staged, contents + checksum(file, contents));
  fs::permissions(staged, permissions);
  fs::rename(staged, file);
}

}  // namespace tilewright::jit
