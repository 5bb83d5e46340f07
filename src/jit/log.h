#pragma once

#include <filesystem>
#include <unordered_map>

#include "support/memo.h"

namespace tilewright::jit {

// A memo in a file, which many processes append to with no lock. Damaged lines are ignored, and a file that
// has grown large is started again.
class Log : public Memo {
 public:
  explicit Log(std::filesystem::path path);
  // Appends what has been added, if it can.
  ~Log() override;

  [[nodiscard]] std::optional<std::string> find(const std::string& key) const override;
  void add(const std::string& key, const std::string& value) override;

 private:
  std::filesystem::path path_;
  std::string text_;
  std::unordered_map<std::string_view, std::string_view> lines_;  // of the text, by key
  std::string added_;
};

}  // namespace tilewright::jit
