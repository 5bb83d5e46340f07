#include "jit/compiler.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "jit/files.h"
#include "jit/process.h"
#include "tilewright/error.h"

namespace tilewright::jit {
namespace {

// Contraction is off so that only the multiply-adds that tilelib asks for are fused, under every compiler.
// The code is vectorised already, and GCC 12's own vectoriser crashes on some of it.
// Before 12.3 it also miscompiles a branch that it turns into several conditional moves (its bug 106590).
constexpr const char* kFlags[] = {
    "-std=c++20",
    "-O2",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fno-tree-vectorize",
    "-fno-exceptions",
    "-fno-rtti",
    "--param=max-rtl-if-conversion-insns=1",
};
// Not linking the C++ library, which is never used, saves most of the link time.
constexpr const char* kSharedLibrary[] = {"-fPIC", "-shared", "-fvisibility=hidden", "-pipe", "-nostdlib"};

#ifdef __aarch64__
constexpr const char* kZigTarget = "aarch64-linux-gnu";
#else
constexpr const char* kZigTarget = "x86_64-linux-gnu";
#endif

std::string& bundled_compiler() {
  static std::string path;
  return path;
}

bool is_zig(const std::string& word) {
  const std::string name = std::filesystem::path(word).filename();
  return name == "zig" || name == "ziglang" || name == "python-zig";
}

// Zig takes -march and -mtune alike for the processor whose instructions it may use, and by default that is
// this very one. It also adds debug information and, without the optimiser, a sanitizer.
Words for_zig(const Words& flags) {
  Words translated = {"-target", kZigTarget, "-g0", "-s", "-fno-sanitize=undefined", "-fno-stack-protector"};
  for (const std::string& flag : flags) {
    if (flag.starts_with("-mtune=")) {
      translated.insert(translated.end(),
                        {"-Xclang", "-tune-cpu", "-Xclang", flag.substr(flag.find('=') + 1)});
    } else if (flag.starts_with("-march=armv8.2-a+")) {
      translated.push_back("-mcpu=generic+v8_2a" + flag.substr(flag.find('+')));
    } else if (!flag.starts_with("--param=")) {
      translated.push_back(flag);
    }
  }
  return translated;
}

Compiler described(Words command, const Target& target) {
  Words flags = code_flags(target);
  flags.insert(flags.end(), std::begin(kSharedLibrary), std::end(kSharedLibrary));
  // Zig would build the C library's stubs first, which takes seconds. The process has that library already.
  if (std::ranges::any_of(command, is_zig)) return {std::move(command), for_zig(flags), {}};
  return {std::move(command), std::move(flags), {"-lm", "-lc", "-lgcc"}};
}

// Empty if it is not set.
Words command_in_cxx() {
  const char* variable = std::getenv("CXX");
  const std::string setting = variable ? variable : "";
  std::istringstream stream(setting);
  Words words(std::istream_iterator<std::string>(stream), {});
  if (words.empty()) return words;
  if (auto path = find_program(expand_home(setting))) return {*path};  // its path may have spaces in it
  std::ranges::transform(words, words.begin(), expand_home);
  auto path = find_program(words[0]);
  if (!path)
    throw CompileError("the C++ compiler that CXX names, '" + words[0] +
                       "', was not found: " + kInstallAdvice);
  words[0] = *path;
  return words;
}

}  // namespace

Words code_flags(const Target& target) {
  Words flags(std::begin(kFlags), std::end(kFlags));
  flags.insert(flags.end(), target.flags.begin(), target.flags.end());
  return flags;
}

void set_bundled_compiler(const std::string& zig) { bundled_compiler() = zig; }

std::vector<Compiler> find_compilers(const Target& target) {
  if (Words chosen = command_in_cxx(); !chosen.empty()) return {described(std::move(chosen), target)};
  std::vector<Compiler> found;
  for (const char* name : {"c++", "g++", "clang++"}) {
    if (auto path = find_program(name)) found.push_back(described({*path}, target));
  }
  if (!bundled_compiler().empty()) found.push_back(described({bundled_compiler(), "c++"}, target));
  if (found.empty()) throw CompileError(std::string("no C++ compiler found on PATH: ") + kInstallAdvice);
  return found;
}

}  // namespace tilewright::jit
