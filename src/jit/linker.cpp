#include "jit/linker.h"

#include <istream>

#include "backends/cpu/routines.h"
#include "jit/batches.h"
#include "jit/entries.h"
#include "tilewright/error.h"

namespace tilewright::jit {

std::string format_places(std::span<const Place> places) {
  std::string lines;
  for (const auto& [library, key] : places) lines.append(library).append(" ").append(key).append("\n");
  return lines;
}

std::vector<Place> parse_places(std::istream& lines) {
  std::vector<Place> places;
  for (Place place; std::getline(lines, place.library, ' ') && std::getline(lines, place.key);)
    places.push_back(place);
  return places;
}

std::filesystem::path Linker::path(const std::string& library) const {
  return linked_.directory / (library + kLibrarySuffix);
}

void Linker::load(const std::string& library) { linked_.libraries.try_emplace(library, path(library)); }

bool Linker::has(const std::string& library) {
  if (library == Place::kPrebuilt || linked_.libraries.contains(library)) return true;
  if (!read_entry(path(library))) return false;
  try {
    load(library);
    return true;
  } catch (const CompileError&) {
    return false;  // just evicted by another process; any other cause will show again after the build
  }
}

std::optional<Executable> Linker::link(std::vector<Place> places) {
  std::vector<void*> pieces;
  for (const auto& [library, key] : places) {
    if (!has(library)) return std::nullopt;
    pieces.push_back(library == Place::kPrebuilt ? cpu::prebuilt_routine(key, linked_.target)
                                                 : linked_.libraries.at(library).pointer(exported_name(key)));
    if (pieces.back() == nullptr) return std::nullopt;  // a build of the same sources with other options
  }
  // Some may have been loaded for an entry that turned out to be incomplete.
  std::erase_if(linked_.libraries, [&](const auto& loaded) {
    return std::ranges::find(places, loaded.first, &Place::library) == places.end();
  });
  linked_.places = std::move(places);
  linked_.pieces = std::move(pieces);
  return std::move(linked_);
}

}  // namespace tilewright::jit
