#pragma once

#include <optional>
#include <string>

namespace tilewright {

// Results that were worked out before, by a hash of all that they depend on. It may forget any of them. Keys
// are hexadecimal digits, and a value is one line of text.
class Memo {
 public:
  Memo() = default;
  Memo(const Memo&) = delete;
  Memo& operator=(const Memo&) = delete;
  virtual ~Memo() = default;

  [[nodiscard]] virtual std::optional<std::string> find(const std::string& key) const = 0;
  virtual void add(const std::string& key, const std::string& value) = 0;
};

}  // namespace tilewright
