#include "jit/toolchain.h"

#include <algorithm>
#include <cerrno>
#include <sstream>
#include <system_error>

#include "jit/embedded.h"
#include "jit/files.h"
#include "jit/process.h"
#include "tilewright/error.h"

namespace tilewright::jit {
namespace {

namespace fs = std::filesystem;

// A test source that distinguishes a broken compiler from a fault in generated code.
constexpr std::string_view kSoundSource = R"(
#if defined(__clang__) ? __clang_major__ < 16 : __GNUC__ < 12
#error this compiler is too old
#endif
template <class T> concept Sized = sizeof(T) > 0;
static_assert(Sized<int>);
)";

bool mentions(const std::string& text, std::string_view phrase) {
  return text.find(phrase) != std::string::npos;
}

// The start of the compiler's complaint, without the name of a directory that will be gone when it is read.
std::string first_diagnostics(std::string output, const fs::path& directory, int lines) {
  const std::string prefix = directory.string() + "/";
  for (size_t at = 0; (at = output.find(prefix, at)) != std::string::npos;) output.erase(at, prefix.size());
  std::istringstream stream(output);
  std::string kept;
  for (std::string line; lines-- > 0 && std::getline(stream, line);)
    kept += (kept.empty() ? "" : "\n") + line;
  return kept.empty() ? "it produced nothing" : kept;
}

struct Attempt {
  std::string library;  // empty if it failed
  std::string output;
};

// Throws if the fault lies with the machine, and so with neither the compiler nor the source.
Attempt judge(const Outcome& outcome, const std::string& compiler, const fs::path& output) {
  if (outcome.succeeded) return {.library = read_file(output), .output = outcome.output};

  if (mentions(outcome.output, "No space left on device"))
    throw std::system_error(ENOSPC, std::generic_category());
  if (mentions(outcome.output, "Disk quota exceeded"))
    throw std::system_error(EDQUOT, std::generic_category());
  if (outcome.signal != 0 || mentions(outcome.output, "Killed") ||
      mentions(outcome.output, "out of memory")) {
    throw CompileError("the C++ compiler " + compiler + " was interrupted, or ran out of memory");
  }
  return {.output = outcome.output};
}

std::vector<Attempt> attempt(const Compiler& compiler, std::span<const SourceFile> sources,
                             const fs::path& directory, const std::string& name) {
  const auto path = [&](size_t i, const char* suffix) {
    return directory / (name + (i == 0 ? "" : std::to_string(i)) + suffix);
  };
  std::vector<Words> commands;
  for (size_t i = 0; i < sources.size(); ++i) {
    write_file(path(i, ".cpp"), sources[i].text);
    Words& command = commands.emplace_back(compiler.command);
    command.insert(command.end(), compiler.flags.begin(), compiler.flags.end());
    if (!sources[i].optimised) command.emplace_back("-O0");
    command.insert(command.end(), {"-I", directory, path(i, ".cpp"), "-o", path(i, ".so")});
    command.insert(command.end(), compiler.libraries.begin(), compiler.libraries.end());
  }
  // Messages in English, since we read them; and no temporary files where we would not remove them.
  Words settings = {"LC_ALL=C"};
  for (const char* variable : {"TMPDIR=", "ZIG_GLOBAL_CACHE_DIR=", "ZIG_LOCAL_CACHE_DIR="})
    settings.push_back(variable + directory.string());
  std::vector<Attempt> attempts;
  for (const Outcome& outcome : run_programs(commands, settings))
    attempts.push_back(judge(outcome, compiler.command[0], path(attempts.size(), ".so")));
  return attempts;
}

}  // namespace

void Toolchain::identify(Hash& hash) const {
  hash.add(tilelib_digest());
  for (const std::string& flag : compilers_[0].flags) hash.add(flag);
  // Any word may be the compiler proper, as in "ccache g++".
  for (const std::string& word : command()) {
    const auto program = find_program(word);
    if (!program) {
      hash.add(word);
      continue;
    }
    std::error_code ignored;
    const fs::path real = fs::canonical(*program, ignored);
    // The name counts too, because wrappers and multi-call compilers act on it.
    hash.add(fs::path(word).filename().string()).add(real.string());
    hash.add(static_cast<int64_t>(fs::file_size(real, ignored)));
    hash.add(fs::last_write_time(real, ignored).time_since_epoch().count());
  }
}

std::vector<std::string> Toolchain::compile(std::span<const SourceFile> sources,
                                            const fs::path& directory) const {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path.starts_with("tilelib/")) write_file(directory / file.path, file.for_any_directory());
  }
  std::string complaint;
  for (const Compiler& compiler : compilers_) {
    std::vector<Attempt> attempts = attempt(compiler, sources, directory, "kernel");
    const auto failed = std::ranges::find(attempts, "", &Attempt::library);
    if (failed == attempts.end()) {
      std::vector<std::string> libraries;
      libraries.reserve(attempts.size());
      for (Attempt& each : attempts) libraries.push_back(std::move(each.library));
      return libraries;
    }

    const SourceFile sound{std::string(kSoundSource)};
    const Attempt check = attempt(compiler, {&sound, 1}, directory, "check")[0];
    if (!check.library.empty()) {
      throw InternalError("the C++ compiler rejected generated code, which is a bug in Tilewright:\n" +
                          first_diagnostics(failed->output, directory, 20));
    }
    if (!complaint.empty()) continue;
    complaint = "the C++ compiler " + compiler.command[0] + " cannot build C++20 for this processor (" +
                first_diagnostics(check.output, directory, 1) + "): ";
  }
  throw CompileError(complaint + kInstallAdvice);
}

}  // namespace tilewright::jit
