#include "jit/cache.h"

#include <filesystem>
#include <optional>
#include <system_error>

#include "jit/cache_directory.h"
#include "jit/embedded.h"
#include "jit/files.h"
#include "jit/hash.h"
#include "jit/toolchain.h"
#include "tilewright/error.h"

namespace tilewright::jit {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxCacheBytes = uintmax_t{256} << 20;

std::string cache_key(std::string_view recipe, const Target& target, const Toolchain& toolchain) {
  // Taken apart so that a new field of Target does not compile until it is hashed. The toolchain has the
  // flags, and nothing for a device is cached here.
  const auto& [name, architecture, flags, vector_bytes, vector_registers, dot_bfloat16, dot_int16, dot_int8,
               l1_bytes, l2_bytes, cores, device] = target;
  Hash hash;
  hash.add(source_digest()).add(recipe).add(name).add(vector_bytes).add(vector_registers);
  hash.add(dot_bfloat16).add(dot_int16).add(dot_int8).add(l1_bytes).add(l2_bytes).add(cores);
  toolchain.identify(hash);
  return hash.hex();
}

// An entry is a shared library followed by this, which the loader ignores. The loader itself would crash on a
// damaged file, and the key is in it so that a sound file under the wrong name fails too.
std::string checksum(const fs::path& entry, std::string_view library) {
  return Hash().add(entry.filename().string()).add(library).hex();
}

std::optional<Library> load(const fs::path& entry) {
  const std::string bytes = read_file(entry);
  if (bytes.size() <= Hash::kDigits) return std::nullopt;
  if (!bytes.ends_with(checksum(entry, {bytes.data(), bytes.size() - Hash::kDigits}))) return std::nullopt;
  std::error_code read_only;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), read_only);
  try {
    return Library(entry);
  } catch (const CompileError&) {
    return std::nullopt;  // just evicted by another process; any other cause will show again after the build
  }
}

// Racing builders write the same bytes, and a reader sees all of one file or none.
void publish(const fs::path& entry, const std::string& library, const BuildDirectory& build) {
  const fs::path staged = build.path() / "entry";
  write_file(staged, library + checksum(entry, library));
  fs::permissions(staged, fs::perms::owner_read | fs::perms::owner_write);
  fs::rename(staged, entry);
}

}  // namespace

Library load_or_build(std::string_view recipe, const Target& target,
                      const std::function<std::string()>& generate_source) {
  const Toolchain toolchain(target);
  const fs::path cache = cache_location();
  const fs::path entry = cache / (cache_key(recipe, target, toolchain) + ".so");
  try {
    open_cache(cache);
    if (std::optional<Library> library = load(entry)) return std::move(*library);
    trim_cache(cache, kMaxCacheBytes);
    const BuildDirectory build(cache);
    publish(entry, toolchain.compile(generate_source(), build.path()), build);
  } catch (const std::system_error& error) {
    throw CompileError("cannot write the kernel cache " + cache.string() + ": " + error.code().message() +
                       "; set TILEWRIGHT_CACHE_DIR to a writable directory with free space");
  }
  return Library(entry);
}

}  // namespace tilewright::jit
