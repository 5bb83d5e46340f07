#include "jit/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <string_view>
#include <system_error>
#include <thread>

#include "runtime/affinity.h"
#include "support/interrupt.h"

namespace tilewright::jit {
namespace {

constexpr size_t kMaxOutputBytes = size_t{64} << 10;

bool is_executable(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::vector<std::string> environment_with(std::vector<std::string> settings) {
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view setting = *entry;
    const std::string_view name = setting.substr(0, setting.find('=') + 1);
    if (std::ranges::none_of(settings, [&](const std::string& ours) { return ours.starts_with(name); })) {
      settings.emplace_back(setting);
    }
  }
  return settings;
}

// Collects output in memory. A file would lose the very message that says the disk is full, and a pipe would
// never end if another thread forked while it was open.
class Capture {
 public:
  Capture() : file_(memfd_create("tilewright", MFD_CLOEXEC)) {
    posix_spawn_file_actions_init(&actions_);
    posix_spawn_file_actions_adddup2(&actions_, file_, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions_, file_, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions_, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    posix_spawn_file_actions_destroy(&actions_);
    close(file_);
  }

  const posix_spawn_file_actions_t* actions() const { return &actions_; }

  std::string text() const {
    std::string text(kMaxOutputBytes, '\0');
    text.resize(std::max<ssize_t>(pread(file_, text.data(), text.size(), 0), 0));
    return text;
  }

 private:
  int file_;
  posix_spawn_file_actions_t actions_ = {};
};

// So that we can end the program with all that it has started, and so that Ctrl-C at a terminal ends it only
// if the application takes that for an interrupt.
struct OwnGroup {
  OwnGroup() {
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  }
  OwnGroup(const OwnGroup&) = delete;
  OwnGroup& operator=(const OwnGroup&) = delete;
  ~OwnGroup() { posix_spawnattr_destroy(&attributes); }

  posix_spawnattr_t attributes = {};
};

// If the application ignores SIGCHLD this still waits, but the status is lost and reads as success.
int wait_for(pid_t child) {
  int status = 0;
  try {
    while (waitpid(child, &status, WNOHANG) == 0) {
      check_interrupt();
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  } catch (const Interrupted&) {
    kill(-child, SIGKILL);
    waitpid(child, &status, 0);
    throw;
  }
  return status;
}

}  // namespace

std::optional<std::string> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return is_executable(name) ? std::optional(name) : std::nullopt;
  const char* search_path = std::getenv("PATH");
  std::istringstream directories(search_path ? search_path : "/usr/bin:/bin");
  for (std::string directory; std::getline(directories, directory, ':');) {
    if (std::string path = directory + "/" + name; !directory.empty() && is_executable(path)) return path;
  }
  return std::nullopt;
}

Outcome run_program(std::vector<std::string> command, std::vector<std::string> settings) {
  std::vector<std::string> environment = environment_with(std::move(settings));
  const Capture capture;
  const OwnGroup group;
  const runtime::Unpinned unpinned;
  pid_t child = 0;
  if (const int error = posix_spawn(&child, command[0].c_str(), capture.actions(), &group.attributes,
                                    null_terminated(command).data(), null_terminated(environment).data())) {
    return {.output = "cannot start " + command[0] + ": " + std::generic_category().message(error)};
  }
  const int status = wait_for(child);
  return {.succeeded = status == 0,
          .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
          .output = capture.text()};
}

}  // namespace tilewright::jit
