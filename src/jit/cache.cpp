#include "jit/cache.h"

#include <filesystem>
#include <sstream>
#include <system_error>

#include "backends/cpu/routines.h"
#include "jit/batches.h"
#include "jit/cache_directory.h"
#include "jit/embedded.h"
#include "jit/entries.h"
#include "jit/log.h"
#include "jit/progress.h"
#include "jit/saved.h"
#include "support/support.h"
#include "tilewright/error.h"
#include "tilewright/threads.h"

namespace tilewright::jit {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxCacheBytes = uintmax_t{256} << 20;

CompileError cannot_write(const fs::path& cache, const std::system_error& error) {
  return CompileError("cannot write the kernel cache " + cache.string() + ": " + error.code().message() +
                      "; set TILEWRIGHT_CACHE_DIR to a writable directory with free space");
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
      places.push_back({std::string(Place::kPrebuilt), piece.content});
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

Executable cached_kernel(std::string_view name, std::string_view recipe, const Target& target,
                         const Generate& generate) {
  const Toolchain toolchain(target);
  const fs::path cache = cache_location();
  Hash key;
  identify(target, key.add(source_digest()).add(recipe));
  toolchain.identify(key);
  const fs::path entry = cache / (key.hex() + kKernelSuffix);
  try {
    open_cache(cache);
    Linker linker(cache, target);
    if (const std::optional<std::string> kept = read_entry(entry)) {
      std::istringstream lines(*kept);
      if (std::optional<Executable> found = linker.link(parse_places(lines))) return std::move(*found);
    }
    Progress progress(text("Compiling ", name));
    progress.now_at("planning");
    trim_cache(cache, kMaxCacheBytes);
    const BuildDirectory build(cache);
    const std::vector<cpu::Piece> pieces = [&] {
      Log searches(cache / (Hash().add(source_digest()).hex() + kLogSuffix));
      return generate(searches);
    }();
    progress.now_at("running the C++ compiler");
    Log index(cache / (Hash().add(tilelib_digest()).hex() + kLogSuffix));
    const std::vector<Place> places = provide(pieces, toolchain, target, linker, index, build);
    publish(entry, format_places(places), build);
    if (std::optional<Executable> built = linker.link(places)) return std::move(*built);
    throw InternalError("a kernel that has just been built cannot be linked");
  } catch (const std::system_error& error) {
    throw cannot_write(cache, error);
  }
}

std::string cached_trace(std::string_view recipe, const std::function<std::string()>& trace) {
  const fs::path cache = cache_location();
  const fs::path entry = cache / (Hash().add(source_digest()).add(recipe).hex() + kTraceSuffix);
  try {
    open_cache(cache);
    if (std::optional<std::string> kept = read_entry(entry)) return std::move(*kept);
    const Progress progress("Tracing");
    std::string traced = trace();
    publish(entry, traced, BuildDirectory(cache));
    return traced;
  } catch (const std::system_error& error) {
    throw cannot_write(cache, error);
  }
}

}  // namespace

Executable load_or_build(std::string_view name, std::string_view recipe, const Target& target,
                         const Generate& generate) {
  std::optional<Executable> kernel = saved_kernel(recipe, target);
  try {
    if (!kernel) kernel = cached_kernel(name, recipe, target, generate);
  } catch (const CompileError& error) {
    const fs::path saved = saved_location();
    if (saved.empty()) throw;
    throw CompileError(text("the kernel ", name, " is not among the usable kernels in ", saved.string(),
                            ". Save them again from this program, or let it compile here: ", error.what()));
  }
  save_kernel(recipe, *kernel);
  return std::move(*kernel);
}

Executable load_or_build(const std::string& source, const Target& target) {
  return load_or_build("a probe", source, target, [&](Memo& /*searches*/) {
    return std::vector{cpu::Piece{.name = "tilewright_kernel", .content = source, .definition = {source}}};
  });
}

std::string load_or_trace(std::string_view recipe, const std::function<std::string()>& trace) {
  std::optional<std::string> traced = saved_trace(recipe);
  try {
    if (!traced) traced = cached_trace(recipe, [&] { return traced.emplace(trace()); });
  } catch (const CompileError&) {
    // The saved kernels may well serve the new trace, and they need no cache.
    if (saved_location().empty()) throw;
    if (!traced) traced = trace();
  }
  save_trace(recipe, *traced);
  return std::move(*traced);
}

}  // namespace tilewright::jit
