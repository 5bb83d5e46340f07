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

#include <deque>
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

// It is killed if nobody has waited for it.
class Child {
 public:
  Child(std::vector<std::string>& command, std::vector<std::string>& environment) {
    const OwnGroup group;
    if (const int error = posix_spawn(&process_, command[0].c_str(), capture_.actions(), &group.attributes,
                                      null_terminated(command).data(), null_terminated(environment).data())) {
      process_ = 0;
      failure_ = "cannot start " + command[0] + ": " + std::generic_category().message(error);
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (process_ == 0) return;
    kill(-process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }

  // If the application ignores SIGCHLD this still waits, but the status is lost and reads as success.
  Outcome wait() {
    if (process_ == 0) return {.output = failure_};
    int status = 0;
    while (waitpid(process_, &status, WNOHANG) == 0) {
      check_interrupt();
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    process_ = 0;
    return {.succeeded = status == 0,
            .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
            .output = capture_.text()};
  }

 private:
  Capture capture_;
  pid_t process_ = 0;
  std::string failure_;
};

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

std::vector<Outcome> run_programs(std::vector<std::vector<std::string>> commands,
                                  std::vector<std::string> settings) {
  std::vector<std::string> environment = environment_with(std::move(settings));
  const runtime::Unpinned unpinned;
  std::deque<Child> children;
  for (std::vector<std::string>& command : commands) children.emplace_back(command, environment);
  std::vector<Outcome> outcomes;
  outcomes.reserve(children.size());
  for (Child& child : children) outcomes.push_back(child.wait());
  return outcomes;
}

}  // namespace tilewright::jit
