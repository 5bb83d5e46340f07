// What a user at a terminal sees of a long compilation.
#pragma once

#include <memory>
#include <string_view>

namespace tilewright::jit {

// Once it has lasted two seconds, standard error shows what is being done and for how long, until it ends.
// Nothing is shown unless that is a terminal, or while another is shown.
class Progress {
 public:
  explicit Progress(std::string_view work);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void now_at(std::string_view step);

 private:
  class Display;
  std::unique_ptr<Display> display_;
};

}  // namespace tilewright::jit
