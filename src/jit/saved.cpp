#include "jit/saved.h"

#include <atomic>
#include <cstdio>
#include <set>
#include <sstream>
#include <system_error>

#include "backends/cpu/targets.h"
#include "jit/embedded.h"
#include "jit/entries.h"
#include "jit/files.h"
#include "support/support.h"
#include "tilewright/error.h"

namespace tilewright::jit {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLoadVariable = "TILEWRIGHT_KERNELS";
constexpr const char* kSaveVariable = "TILEWRIGHT_SAVE_KERNELS";
constexpr std::string_view kFolderPrefix = "kernels-v1-";  // with the version of this layout

// As "0.1.0+5be2c9a04d31-avx2".
std::string fit(const Target& target) {
  return text(version(), "+", source_digest().substr(0, 12), "-", target.name);
}

fs::path folder_in(const fs::path& directory, const Target& target) {
  return fs::absolute(directory) / text(kFolderPrefix, fit(target));
}

std::string entry_name(std::string_view recipe, const char* suffix) {
  return Hash().add(recipe).hex() + suffix;
}

// The facts of the machine that a plan was made for. Profiles plan again, and must get the same launches.
auto topology_of(auto& target) {
  return std::tie(target.l1_bytes, target.l2_bytes, target.l3_bytes, target.l3_cores, target.memory_nodes,
                  target.cores, target.start_cycles);
}

void ignore(const std::string& what, const std::string& reason) {
  // No lock, since a fork could leave one held.
  static std::atomic<size_t> last_said = 0;
  std::string line = text("tilewright: ignoring ", what, ": ", reason);
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, '?');
  const size_t said = std::hash<std::string>()(line);
  if (last_said.exchange(said) != said) std::fputs((line + "\n").c_str(), stderr);
}

std::string why_none_fits(const fs::path& directory, const Target& target) {
  std::set<std::string> others;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(directory, error)) {
    const std::string name = file.path().filename();
    if (name.starts_with(kFolderPrefix)) others.insert(name.substr(kFolderPrefix.size()));
  }
  if (error) return error.message();
  if (others.empty()) return "there are none";
  return text("they are for ", join(std::vector(others.begin(), others.end())),
              ", and this version and processor need ", fit(target));
}

bool is_open(const fs::path& path) {
  std::error_code gone;
  const fs::perms permissions = fs::status(path, gone).permissions();
  return !gone && (permissions & fs::perms::others_write) != fs::perms::none;
}

bool has_open_file(const fs::path& folder) {
  std::error_code unreadable;
  return std::ranges::any_of(fs::directory_iterator(folder, unreadable), is_open);
}

bool is_being_filled(const fs::path& directory) {
  const auto whole = [](const fs::path& path) { return (fs::absolute(path) / "").lexically_normal(); };
  const fs::path filled = path_from(kSaveVariable);
  return !filled.empty() && whole(directory) == whole(filled);
}

std::optional<fs::path> fitting_folder(const Target& target) {
  const fs::path directory = path_from(kLoadVariable);
  if (directory.empty()) return std::nullopt;
  fs::path folder = folder_in(directory, target);
  std::string reason;
  if (std::error_code absent; !fs::is_directory(folder, absent)) {
    if (is_being_filled(directory)) return std::nullopt;
    reason = why_none_fits(directory, target);
  } else if (is_open(directory) || is_open(folder) || has_open_file(folder)) {
    reason = "any user can write there; run chmod -R o-w on it";
  } else {
    return folder;
  }
  ignore("the saved kernels in " + directory.string(), reason);
  return std::nullopt;
}

void ignore_damaged(const fs::path& folder) {
  ignore("some of the saved kernels in " + folder.string(), "they are damaged, or cannot be loaded here");
}

std::optional<std::string> read_saved(const fs::path& file) {
  std::optional<std::string> contents = read_entry(file);
  if (std::error_code unreadable; !contents && (fs::exists(file, unreadable) || unreadable))
    ignore_damaged(file.parent_path());
  return contents;
}

// Another user may be the one who runs them, so all can read who can reach the directory.
void save(const Target& target, const std::string& name, const std::string& contents) {
  const fs::path directory = path_from(kSaveVariable);
  const fs::path file = folder_in(directory, target) / name;
  try {
    if (read_entry(file) == contents) return;
    if (!fs::is_directory(file.parent_path())) {
      create_folders(file.parent_path(), fs::perms{0755});
      fs::permissions(file.parent_path(), fs::perms{0755});  // whatever the umask
    }
    publish(file, contents, BuildDirectory(file.parent_path()), fs::perms{0644});
  } catch (const std::system_error& error) {
    throw CompileError(text("cannot save kernels in ", directory.string(), ": ", error.code().message()));
  }
}

}  // namespace

std::optional<Executable> saved_kernel(std::string_view recipe, const Target& target) {
  const std::optional<fs::path> folder = fitting_folder(target);
  if (!folder) return std::nullopt;
  const std::optional<std::string> entry = read_saved(*folder / entry_name(recipe, kKernelSuffix));
  if (!entry) return std::nullopt;
  std::istringstream lines(*entry);
  Target planned = target;
  std::apply([&](auto&... facts) { (lines >> ... >> facts) >> std::ws; }, topology_of(planned));
  if (planned.cores != target.cores && !path_from(kSaveVariable).empty()) return std::nullopt;
  try {
    if (std::optional<Executable> kernel = Linker(*folder, planned).link(parse_places(lines))) return kernel;
  } catch (const InternalError&) {  // NOLINT(bugprone-empty-catch): it needs another C library
  }
  ignore_damaged(*folder);
  return std::nullopt;
}

std::optional<std::string> saved_trace(std::string_view recipe) {
  if (path_from(kLoadVariable).empty()) return std::nullopt;
  const std::optional<fs::path> folder = fitting_folder(cpu::host_target());
  return folder ? read_saved(*folder / entry_name(recipe, kTraceSuffix)) : std::nullopt;
}

void save_kernel(std::string_view recipe, const Executable& kernel) {
  if (path_from(kSaveVariable).empty()) return;
  for (const auto& library : kernel.libraries) {
    const std::string name = library.first + kLibrarySuffix;
    const std::optional<std::string> bytes = read_entry(kernel.directory / name);
    if (!bytes) throw CompileError("cannot save a kernel, since its cache was cleared meanwhile: try again");
    save(kernel.target, name, *bytes);
  }
  const std::string facts =
      std::apply([](auto... each) { return (text(each, " ") + ...); }, topology_of(kernel.target));
  save(kernel.target, entry_name(recipe, kKernelSuffix), facts + "\n" + format_places(kernel.places));
}

void save_trace(std::string_view recipe, const std::string& trace) {
  if (!path_from(kSaveVariable).empty()) save(cpu::host_target(), entry_name(recipe, kTraceSuffix), trace);
}

fs::path saved_location() { return path_from(kLoadVariable); }

}  // namespace tilewright::jit
