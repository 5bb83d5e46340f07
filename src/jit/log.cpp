#include "jit/log.h"

#include <fcntl.h>
#include <unistd.h>

#include "jit/files.h"
#include "support/hash.h"

namespace tilewright::jit {
namespace {

// Each compilation reads the whole file.
constexpr size_t kMostBytes = size_t{4} << 20;

// A line is the key, the value and then this.
std::string line_checksum(std::string_view key, std::string_view value) {
  return Hash().add(key).add(value).hex();
}

}  // namespace

Log::Log(std::filesystem::path path) : path_(std::move(path)), text_(read_file(path_)) {
  for (std::string_view rest = text_; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    if (line.size() >= 2 * Hash::kDigits) lines_[line.substr(0, Hash::kDigits)] = line.substr(Hash::kDigits);
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
}

Log::~Log() {
  if (added_.empty()) return;
  if (text_.size() > kMostBytes) unlink(path_.c_str());
  const int file = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return;
  [[maybe_unused]] const ssize_t written = write(file, added_.data(), added_.size());
  close(file);
}

std::optional<std::string> Log::find(const std::string& key) const {
  const auto line = lines_.find(key);
  if (line == lines_.end()) return std::nullopt;
  const std::string_view value = line->second.substr(0, line->second.size() - Hash::kDigits);
  return line->second.ends_with(line_checksum(key, value)) ? std::optional<std::string>(value) : std::nullopt;
}

// The line break comes first, so that a line that was cut short spoils no other.
void Log::add(const std::string& key, const std::string& value) {
  added_ += '\n' + key + value + line_checksum(key, value);
}

}  // namespace tilewright::jit
