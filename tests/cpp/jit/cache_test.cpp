#include "jit/cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pwd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <vector>

#include "backends/cpu/targets.h"
#include "jit/cache_directory.h"
#include "jit/files.h"
#include "jit/log.h"
#include "process_support.h"
#include "support/support.h"
#include "tilewright/error.h"
#include "tilewright/threads.h"

namespace tilewright::jit {
namespace {

namespace fs = std::filesystem;
using test::ScopedVariable;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

class Cache : public ::testing::Test {
 protected:
  // The sum of some C++ expressions, by way of a kernel with a piece for each.
  int add_up(const std::vector<std::string>& expressions) {
    const Executable code = load_or_build("test", join(expressions), target, [&](Memo& /*searches*/) {
      ++builds;
      std::vector<cpu::Piece> pieces;
      for (const std::string& expression : expressions) {
        const std::string name = text("piece", pieces.size());
        pieces.push_back({.name = name,
                          .content = expression,
                          .definition = {text("static int ", name, "(int x) { return ", expression, "; }\n")},
                          .effort = 1});
      }
      return pieces;
    });
    int sum = 0;
    for (void* piece : code.pieces) sum += reinterpret_cast<int (*)(int)>(piece)(0);
    return sum;
  }

  int evaluate(const std::string& expression) { return add_up({expression}); }

  template <class Exception = CompileError>
  std::string failure(const std::string& expression = "1") {
    try {
      evaluate(expression);
    } catch (const Exception& error) {
      return error.what();
    }
    return "no error";
  }

  std::vector<fs::path> files(const std::string& suffix = "") const {
    std::vector<fs::path> all{fs::directory_iterator(cache), fs::directory_iterator()};
    std::erase_if(all, [&](const fs::path& file) { return !file.native().ends_with(suffix); });
    return all;
  }

  fs::path script(const std::string& name, const std::string& body) const {
    fs::path path = root.path() / name;
    write_file(path, "#!/bin/sh\n" + body + "\n");
    fs::permissions(path, fs::perms::owner_all);
    return path;
  }

  test::TemporaryDirectory root;
  fs::path cache = root.path() / "it's $(a) \"cache\"\n\\ in $LIB/kernels";
  ScopedVariable location{"TILEWRIGHT_CACHE_DIR", cache.c_str()};
  Target target = cpu::host_target();
  int builds = 0;
};

TEST_F(Cache, BuildsEachRecipeOnceIntoAPrivateDirectory) {
  EXPECT_EQ(evaluate("6 * 7"), 42);
  EXPECT_EQ(evaluate("__builtin_exp(x + 2.0)"), 7);
  EXPECT_EQ(evaluate("6 * 7"), 42);
  EXPECT_EQ(builds, 2);
  EXPECT_EQ(cache_usage(cache).kernels, 2);
  EXPECT_EQ(fs::status(cache).permissions(), fs::perms::owner_all);
}

TEST_F(Cache, TheKeyCoversTheTargetAndTheCompiler) {
  target.flags.emplace_back("-DFIRST=1");
  EXPECT_EQ(evaluate("FIRST"), 1);
  target.flags.back() = "-DFIRST=2";
  EXPECT_EQ(evaluate("FIRST"), 2);
  target.l2_bytes *= 2;
  EXPECT_EQ(evaluate("FIRST"), 2);
  EXPECT_EQ(builds, 3);

  const ScopedVariable wrapped("CXX",
                               ("env " + script("cxx", "exec c++ -DSECOND=3 \"$@\"").string()).c_str());
  EXPECT_EQ(evaluate("SECOND"), 3);
  script("cxx", "exec c++ -DSECOND=44 \"$@\"");
  EXPECT_EQ(evaluate("SECOND"), 44);
}

TEST_F(Cache, AWarmHitStartsNoCompiler) {
  const fs::path compiler = script("my compiler", "echo run >> \"$0.log\"; exec c++ \"$@\"");
  const ScopedVariable choice("CXX", compiler.c_str());
  EXPECT_EQ(evaluate("5") + evaluate("5"), 10);
  EXPECT_EQ(read_file(compiler.string() + ".log"), "run\n");
}

TEST_F(Cache, KernelsShareTheirPieces) {
  const fs::path compiler = script(
      "cxx", R"(for word; do case $word in *.cpp) cat "$word" >> "$0.log"; esac; done; exec c++ "$@")");
  const ScopedVariable choice("CXX", compiler.c_str());
  EXPECT_EQ(add_up({"100", "20"}), 120);
  fs::remove(compiler.string() + ".log");
  EXPECT_EQ(add_up({"20", "100"}), 120);
  EXPECT_FALSE(fs::exists(compiler.string() + ".log"));
  EXPECT_EQ(add_up({"3", "100"}), 103);
  EXPECT_THAT(read_file(compiler.string() + ".log"),
              AllOf(HasSubstr("return 3;"), Not(HasSubstr("return 100;"))));
}

TEST_F(Cache, CompilesPiecesSideBySide) {
  // Each compiler waits for the other to start.
  const std::string meet =
      R"sh(echo >> "$0.log"; for i in $(seq 600); do [ $(wc -l < "$0.log") = 2 ] && exec c++ "$@"; sleep 0.1; done)sh";
  const ScopedVariable choice("CXX", script("cxx", meet).c_str());
  EXPECT_TRUE(test::child_passed(test::start_child([&] {
    set_num_threads(2);
    return add_up({"1", "2", "4"}) == 7;
  })));
}

TEST_F(Cache, RebuildsADamagedFile) {
  for (const char* suffix : {kKernelSuffix, kLibrarySuffix}) {
    fs::remove_all(cache);
    evaluate("5");
    const fs::path entry = files(suffix).at(0);
    const std::string sound = read_file(entry);
    std::string flipped = sound;
    flipped[sound.size() / 2] ^= 1;
    evaluate("6");
    const std::string other = read_file(files(suffix).at(files(suffix).at(0) == entry ? 1 : 0));
    for (const std::string& damaged : {std::string(), sound.substr(0, sound.size() / 2), flipped, other}) {
      write_file(entry, damaged);
      builds = 0;
      EXPECT_EQ(evaluate("5") + evaluate("5"), 10);
      EXPECT_EQ(builds, 1);
    }
  }
}

TEST_F(Cache, ALogKeepsItsSoundLines) {
  const fs::path path = root.path() / "log";
  const auto key = [](int number) { return Hash().add(number).hex(); };
  for (const int number : {1, 2, 3}) Log(path).add(key(number), text("value ", number));
  std::string damaged = read_file(path);
  damaged[damaged.find("value 2")] = 'V';
  write_file(path, damaged.substr(0, damaged.size() - 5));
  Log(path).add(key(4), "");

  const Log log(path);
  EXPECT_EQ(log.find(key(1)), "value 1");
  EXPECT_EQ(log.find(key(2)), std::nullopt);
  EXPECT_EQ(log.find(key(3)), std::nullopt);
  EXPECT_EQ(log.find(key(4)), "");
}

TEST_F(Cache, EightProcessesRaceForOneEntry) {
  std::vector<pid_t> children(8);
  for (pid_t& child : children) child = test::start_child([&] { return evaluate("9") == 9; });
  for (pid_t child : children) EXPECT_TRUE(test::child_passed(child));
  EXPECT_EQ(files(kKernelSuffix).size(), 1U);
  EXPECT_EQ(files(kLibrarySuffix).size(), 1U);
  EXPECT_EQ(evaluate("9"), 9);
  EXPECT_EQ(builds, 0);
}

TEST_F(Cache, BuildsWhenTheApplicationIgnoresItsChildren) {
  EXPECT_TRUE(test::child_passed(test::start_child([&] {
    std::signal(SIGCHLD, SIG_IGN);
    return evaluate("9") == 9;
  })));
}

TEST_F(Cache, TrimsTheLeastRecentlyUsedAndLeavesOtherFilesAlone) {
  evaluate("1");
  const fs::path kernel = files(kKernelSuffix).at(0);
  const fs::path library = files(kLibrarySuffix).at(0);
  evaluate("2");
  const fs::path foreign = cache / "libmine.so";
  write_file(foreign, std::string(100000, 'x'));
  const BuildDirectory abandoned(cache);
  for (const fs::path& file : files()) {
    fs::last_write_time(file, fs::file_time_type::clock::now() -
                                  std::chrono::hours(file == kernel || file == library ? 3 : 2));
  }
  const BuildDirectory in_progress(cache);
  evaluate("1");
  trim_cache(cache, fs::file_size(kernel) + fs::file_size(library));
  EXPECT_THAT(files(), ::testing::UnorderedElementsAre(kernel, library, foreign, in_progress.path()));
}

TEST_F(Cache, DefaultsToTheUsersCacheDirectory) {
  const ScopedVariable unset("TILEWRIGHT_CACHE_DIR", nullptr);
  const ScopedVariable caches("XDG_CACHE_HOME", "/caches");
  EXPECT_EQ(cache_location(), "/caches/tilewright");
  const ScopedVariable no_caches("XDG_CACHE_HOME", "");
  const ScopedVariable home("HOME", "/home/me");
  EXPECT_EQ(cache_location(), "/home/me/.cache/tilewright");
  const ScopedVariable no_home("HOME", nullptr);
  EXPECT_THAT([] { cache_location(); }, ThrowsMessage<CompileError>(HasSubstr("set TILEWRIGHT_CACHE_DIR")));
}

TEST_F(Cache, ATildeInAVariableIsTheHomeDirectory) {
  const ScopedVariable home("HOME", root.path().c_str());
  const ScopedVariable chosen("TILEWRIGHT_CACHE_DIR", "~/a~");
  EXPECT_EQ(cache_location(), root.path() / "a~");
  script("cxx", "exec c++ \"$@\"");
  const ScopedVariable compiler("CXX", "~/cxx -DM=3");
  EXPECT_EQ(evaluate("M"), 3);

  const ScopedVariable unset("TILEWRIGHT_CACHE_DIR", nullptr);
  const ScopedVariable caches("XDG_CACHE_HOME", "~");
  EXPECT_EQ(cache_location(), root.path() / "tilewright");
  EXPECT_EQ(expand_home("~root/a"), fs::path(getpwnam("root")->pw_dir) / "a");
  EXPECT_EQ(expand_home("~no such user/a"), "~no such user/a");
}

TEST_F(Cache, RefusesADirectoryThatOthersCanWrite) {
  evaluate("1");
  fs::permissions(cache, fs::perms::all);
  EXPECT_THAT(failure(), AllOf(HasSubstr("other users can write"), HasSubstr(cache.string())));
}

TEST_F(Cache, AnUnwritableCacheNamesTheVariableToSet) {
  write_file(cache.parent_path(), "a file, not a directory");
  EXPECT_THAT(failure(), AllOf(HasSubstr(cache.string()), HasSubstr("Not a directory"),
                               HasSubstr("TILEWRIGHT_CACHE_DIR")));
}

TEST_F(Cache, AFullDiskIsNotBlamedOnTheCompiler) {
  const ScopedVariable choice("CXX", script("cxx", "echo 'ld: No space left on device' >&2; exit 1").c_str());
  EXPECT_THAT(failure(), AllOf(HasSubstr("No space left"), HasSubstr("TILEWRIGHT_CACHE_DIR")));
}

TEST_F(Cache, AMissingCompilerSaysInOneLineWhatToInstall) {
  const ScopedVariable wrong("CXX", "no-such-compiler -O1");
  EXPECT_THAT(failure(),
              AllOf(HasSubstr("'no-such-compiler'"), HasSubstr("install GCC 12"), Not(HasSubstr("\n"))));
  const ScopedVariable unset("CXX", nullptr);
  const ScopedVariable path("PATH", root.path().c_str());
  EXPECT_THAT(failure(), AllOf(HasSubstr("no C++ compiler"), HasSubstr("set CXX"), Not(HasSubstr("\n"))));
}

TEST_F(Cache, AnUnfitCompilerIsNotOurBug) {
  const ScopedVariable old("CXX", script("cxx", "echo 'unrecognized option -std=c++20' >&2; exit 1").c_str());
  EXPECT_THAT(failure(),
              AllOf(HasSubstr("cannot build C++20"), HasSubstr("unrecognized option"), HasSubstr("set CXX")));
  const ScopedVariable silent("CXX", "true");
  EXPECT_THAT(failure(), HasSubstr("it produced nothing"));
  const ScopedVariable killed("CXX", script("killed", "kill -TERM $$").c_str());
  EXPECT_THAT(failure(), HasSubstr("interrupted"));
}

TEST_F(Cache, RejectedSourceIsAnInternalErrorAndLeavesNothingBehind) {
  EXPECT_THAT(failure<InternalError>("undeclared_name"),
              AllOf(HasSubstr("kernel.cpp:2"), HasSubstr("undeclared_name"), Not(HasSubstr(cache.string()))));
  EXPECT_THAT(files(), ::testing::IsEmpty());
}

}  // namespace
}  // namespace tilewright::jit
