// Putting a kernel together from the libraries in a directory.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/target.h"
#include "jit/library.h"
#include "runtime/call.h"

namespace tilewright::jit {

// Where a piece is: under its key in a library, or under its content in kPrebuilt.
struct Place {
  static constexpr std::string_view kPrebuilt = "-";
  std::string library;
  std::string key;
};

// A line for each.
std::string format_places(std::span<const Place> places);
std::vector<Place> parse_places(std::istream& lines);

// A kernel in this process.
struct Executable {
  Target target;                             // that it was planned for
  std::filesystem::path directory;           // of its libraries
  std::map<std::string, Library> libraries;  // by name
  std::vector<Place> places;
  std::vector<void*> pieces;  // the entry point, and then the others

  [[nodiscard]] runtime::Callable callable() const {
    return {reinterpret_cast<tl::Entry>(pieces[0]), static_cast<const void*>(pieces.data())};
  }
};

class Linker {
 public:
  Linker(const std::filesystem::path& directory, const Target& target) : linked_{target, directory} {}

  [[nodiscard]] std::filesystem::path path(const std::string& library) const;
  // Throws CompileError if it cannot.
  void load(const std::string& library);
  // Loads the library, and returns false if it is missing or damaged.
  bool has(const std::string& library);
  // After a success the linker is spent.
  std::optional<Executable> link(std::vector<Place> places);

 private:
  Executable linked_;
};

}  // namespace tilewright::jit
