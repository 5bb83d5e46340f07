#include "jit/progress.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <tuple>

namespace tilewright::jit {
namespace {

constexpr std::chrono::seconds kQuietTime{2};

std::atomic<bool> terminal_is_taken = false;

bool has_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

// Puts `line` after the cursor, which stays where it is: the user may be in the middle of a line. Wrapping is
// off meanwhile, so that erasing one row erases it all.
void draw(std::string line) {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  if (foreground >= 0 && foreground != getpgrp()) return;
  std::ranges::replace_if(line, [](char c) { return c < ' ' || c > '~'; }, '?');
  line = "\0337\033[K\033[?7l" + line + "\033[?7h\0338";
  std::ignore = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace

class Progress::Display {
 public:
  explicit Display(std::string_view work) : work_(work), thread_([this] { run(); }) {}
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;

  ~Display() {
    {
      const std::scoped_lock lock(mutex_);
      is_done_ = true;
    }
    ended_.notify_one();
    thread_.join();
  }

  [[nodiscard]] bool survived() const { return getpid() == process_; }

  void now_at(std::string_view step) {
    const std::scoped_lock lock(mutex_);
    step_ = ": " + std::string(step);
  }

 private:
  void run() {
    const auto start = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    auto elapsed = kQuietTime;
    for (; !ended_.wait_until(lock, start + elapsed, [&] { return is_done_; }); ++elapsed)
      draw(work_ + step_ + " (" + std::to_string(elapsed.count()) + " s)");
    if (elapsed > kQuietTime) draw("");
  }

  const pid_t process_ = getpid();
  const std::string work_;
  std::string step_;
  bool is_done_ = false;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::thread thread_;  // last, since it uses the rest
};

Progress::Progress(std::string_view work) {
  if (!has_terminal() || terminal_is_taken.exchange(true)) return;
  try {
    display_ = std::make_unique<Display>(work);
  } catch (const std::system_error&) {  // no more threads can be had, and the work needs none
    terminal_is_taken = false;
  }
}

Progress::~Progress() {
  if (!display_) return;
  if (!display_->survived()) std::ignore = display_.release();  // a fork has left its thread behind
  display_.reset();
  terminal_is_taken = false;
}

void Progress::now_at(std::string_view step) {
  if (display_ && display_->survived()) display_->now_at(step);
}

}  // namespace tilewright::jit
