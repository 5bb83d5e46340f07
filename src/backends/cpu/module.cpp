#include "backends/cpu/module.h"

#include "support/support.h"

namespace tilewright::cpu {
namespace {

constexpr std::string_view kEntryParameters =
    "(tl::Runtime* runtime, void* const* data, const tl::index* integers) {";

// A longer entry point is compiled without optimisation: it has no hot loop, and the optimiser's time grows
// faster than its length.
constexpr size_t kLongestOptimised = 200;

}  // namespace

void append(ir::Listing& listing, const std::string& line) {
  listing.text += line + '\n';
  listing.lines.emplace_back();
}

void append(ir::Listing& listing, const ir::Listing& more) {
  listing.text += more.text;
  listing.lines.insert(listing.lines.end(), more.lines.begin(), more.lines.end());
}

int Module::add(const std::string& content, const std::function<Piece()>& make) {
  if (const auto known = positions_.find(content); known != positions_.end()) return known->second;
  Piece piece = make();
  piece.content = content;
  pieces.push_back(std::move(piece));
  return positions_[content] = length(pieces) - 1;
}

int Module::add_routine(const std::string& instance) {
  return add(instance, [&] {
    std::string hint = instance;
    for (size_t at = 0; (at = hint.find("tl::")) != std::string::npos;) hint.erase(at, 4);
    Piece piece{.name = new_name(hint), .type = text("decltype(&", instance, ")"), .effort = 0.5};
    append(piece.definition, text("constexpr auto ", piece.name, " = ", instance, ";"));
    return piece;
  });
}

ir::Listing as_one_file(const Module& module) {
  ir::Listing file;
  append(file, module.title);
  append(file, "#include \"tilelib/tilelib.h\"");
  for (const Piece& piece : module.pieces) {
    append(file, "");
    append(file, piece.definition);
  }
  append(file, "");
  append(file, "extern \"C\" [[gnu::visibility(\"default\")]]");
  append(file, text("bool tilewright_kernel", kEntryParameters));
  append(file, module.entry);
  append(file, "}");
  return file;
}

std::vector<Piece> as_pieces(Module module) {
  const size_t lines = module.entry.lines.size();
  Piece entry{
      .name = "entry",
      .effort = 0.001 * static_cast<double>(lines),
      .optimised = lines <= kLongestOptimised && std::ranges::all_of(module.pieces, &Piece::optimised)};
  append(entry.definition, text("static bool entry", kEntryParameters));
  for (int position = 1; const Piece& piece : module.pieces) {
    append(entry.definition, text("  const auto ", piece.name, " = tl::take<", piece.type,
                                  ">(runtime->pieces, ", position++, ");"));
  }
  append(entry.definition, module.entry);
  append(entry.definition, "}");
  entry.content = entry.definition.text;
  module.pieces.insert(module.pieces.begin(), std::move(entry));
  return std::move(module.pieces);
}

}  // namespace tilewright::cpu
