#include "jit/cache.h"

#include <filesystem>
#include <sstream>
#include <system_error>

#include "backends/cpu/routines.h"
#include "jit/batches.h"
#include "jit/cache_directory.h"
#include "jit/embedded.h"
#include "jit/files.h"
#include "jit/log.h"
#include "tilewright/error.h"
#include "tilewright/threads.h"

namespace tilewright::jit {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxCacheBytes = uintmax_t{256} << 20;
constexpr std::string_view kPrebuilt = "-";

// Every file ends with this checksum, which the loader ignores. The loader itself would crash on a damaged
// library. It covers the name, so that an intact file under the wrong name fails too.
std::string checksum(const fs::path& file, std::string_view contents) {
  return Hash().add(file.filename().string()).add(contents).hex();
}

// The contents, if the checksum matches. Marks the file as recently used.
std::optional<std::string> read_entry(const fs::path& file) {
  const std::string bytes = read_file(file);
  if (bytes.size() <= Hash::kDigits) return std::nullopt;
  std::string contents = bytes.substr(0, bytes.size() - Hash::kDigits);
  if (!bytes.ends_with(checksum(file, contents))) return std::nullopt;
  std::error_code read_only;
  fs::last_write_time(file, fs::file_time_type::clock::now(), read_only);
  return contents;
}

// Racing builders write equivalent files, and the rename lets a reader see a whole file or none.
void publish(const fs::path& file, const std::string& contents, const BuildDirectory& build) {
  const fs::path staged = build.path() / "entry";
  write_file(staged, contents + checksum(file, contents));
  fs::permissions(staged, fs::perms::owner_read | fs::perms::owner_write);
  fs::rename(staged, file);
}

CompileError cannot_write(const fs::path& cache, const std::system_error& error) {
  return CompileError("cannot write the kernel cache " + cache.string() + ": " + error.code().message() +
                      "; set TILEWRIGHT_CACHE_DIR to a writable directory with free space");
}

// Where a piece is: under its key in a library, or under its content in kPrebuilt.
struct Place {
  std::string library;
  std::string key;
};

class Linker {
 public:
  Linker(fs::path cache, const Target& target) : cache_(std::move(cache)), target_(target) {}

  [[nodiscard]] fs::path path(const std::string& library) const {
    return cache_ / (library + kLibrarySuffix);
  }

  // Throws CompileError if it cannot.
  void load(const std::string& library) { linked_.libraries.try_emplace(library, path(library)); }

  // Loads the library, and returns false if it is missing or damaged.
  bool has(const std::string& library) {
    if (library == kPrebuilt || linked_.libraries.contains(library)) return true;
    if (!read_entry(path(library))) return false;
    try {
      load(library);
      return true;
    } catch (const CompileError&) {
      return false;  // just evicted by another process; any other cause will show again after the build
    }
  }

  std::optional<Executable> link(std::span<const Place> places) {
    std::vector<void*> pieces;
    for (const auto& [library, key] : places) {
      if (!has(library)) return std::nullopt;
      pieces.push_back(library == kPrebuilt ? cpu::prebuilt_routine(key, target_)
                                            : linked_.libraries.at(library).pointer(exported_name(key)));
      if (pieces.back() == nullptr) return std::nullopt;  // a build of the same sources with other options
    }
    return Executable{std::move(linked_.libraries), std::move(pieces)};
  }

 private:
  fs::path cache_;
  const Target& target_;
  Executable linked_;
};

// A kernel's entry is a line for each of its pieces.
std::string format_places(std::span<const Place> places) {
  std::string lines;
  for (const auto& [library, key] : places) lines.append(library).append(" ").append(key).append("\n");
  return lines;
}

std::vector<Place> parse_places(const std::string& lines) {
  std::vector<Place> places;
  std::istringstream in(lines);
  for (Place place; std::getline(in, place.library, ' ') && std::getline(in, place.key);)
    places.push_back(place);
  return places;
}

// Finds each piece, and compiles those that are neither prebuilt nor cached.
std::vector<Place> provide(std::span<const cpu::Piece> pieces, const Toolchain& toolchain,
                           const Target& target, Linker& linker, Log& index, const BuildDirectory& build) {
  Hash common;
  toolchain.identify(common);
  std::vector<Place> places;
  Batch missing;
  for (const cpu::Piece& piece : pieces) {
    if (cpu::prebuilt_routine(piece.content, target) != nullptr) {
      places.push_back({std::string(kPrebuilt), piece.content});
      continue;
    }
    const std::string key = Hash(common).add(piece.content).hex();
    const std::string& library = places.emplace_back(Place{index.find(key).value_or(""), key}).library;
    if (library.empty() || !linker.has(library)) missing.push_back({&piece, key});
  }
  if (missing.empty()) return places;

  const std::vector<Batch> batches = make_batches(std::move(missing), get_num_threads());
  std::vector<SourceFile> sources(batches.size());
  std::ranges::transform(batches, sources.begin(), source_of);
  const std::vector<std::string> libraries = toolchain.compile(sources, build.path());
  for (size_t i = 0; i < batches.size(); ++i) {
    Hash keys;
    for (const KeyedPiece& each : batches[i]) keys.add(each.key);
    const std::string library = keys.hex();
    publish(linker.path(library), libraries[i], build);
    linker.load(library);
    for (const auto& [piece, key] : batches[i])
      index.add(key, places[piece - pieces.data()].library = library);
  }
  return places;
}

}  // namespace

Executable load_or_build(std::string_view recipe, const Target& target,
                         const std::function<std::vector<cpu::Piece>(Memo& searches)>& generate) {
  const Toolchain toolchain(target);
  const fs::path cache = cache_location();
  Hash key;
  identify(target, key.add(source_digest()).add(recipe));
  toolchain.identify(key);
  const fs::path entry = cache / (key.hex() + kKernelSuffix);
  try {
    open_cache(cache);
    Linker linker(cache, target);
    if (const std::optional<std::string> lines = read_entry(entry)) {
      if (std::optional<Executable> found = linker.link(parse_places(*lines))) return std::move(*found);
    }
    trim_cache(cache, kMaxCacheBytes);
    const BuildDirectory build(cache);
    const std::vector<cpu::Piece> pieces = [&] {
      Log searches(cache / (Hash().add(source_digest()).hex() + kLogSuffix));
      return generate(searches);
    }();
    Log index(cache / (Hash().add(tilelib_digest()).hex() + kLogSuffix));
    const std::vector<Place> places = provide(pieces, toolchain, target, linker, index, build);
    publish(entry, format_places(places), build);
    if (std::optional<Executable> built = linker.link(places)) return std::move(*built);
    throw InternalError("a kernel that has just been built cannot be linked");
  } catch (const std::system_error& error) {
    throw cannot_write(cache, error);
  }
}

Executable load_or_build(const std::string& source, const Target& target) {
  return load_or_build(source, target, [&](Memo& /*searches*/) {
    return std::vector{cpu::Piece{.name = "tilewright_kernel", .content = source, .definition = {source}}};
  });
}

std::string load_or_trace(std::string_view recipe, const std::function<std::string()>& trace) {
  const fs::path cache = cache_location();
  const fs::path entry = cache / (Hash().add(source_digest()).add(recipe).hex() + kTraceSuffix);
  try {
    open_cache(cache);
    if (std::optional<std::string> kept = read_entry(entry)) return std::move(*kept);
    std::string traced = trace();
    publish(entry, traced, BuildDirectory(cache));
    return traced;
  } catch (const std::system_error& error) {
    throw cannot_write(cache, error);
  }
}

}  // namespace tilewright::jit
