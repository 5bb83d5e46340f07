#include "jit/batches.h"

#include "support/support.h"

namespace tilewright::jit {

std::vector<Batch> make_batches(Batch pieces, int workers) {
  constexpr double kLeastEffort = 0.25;  // the least that is worth another compiler process
  constexpr int kMostCompilers = 16;     // each takes some hundreds of megabytes
  std::ranges::stable_sort(pieces, std::greater(), [](const KeyedPiece& each) { return each.piece->effort; });
  double total = 0;
  double heaviest = 0;
  for (const KeyedPiece& each : pieces) {
    if (!each.piece->optimised) continue;
    total += each.piece->effort;
    heaviest = std::max(heaviest, each.piece->effort);
  }
  const int count =
      std::min({1 + static_cast<int>((total - heaviest) / kLeastEffort), workers, kMostCompilers});
  std::vector<Batch> batches(count + 1);
  std::vector<double> efforts(count);
  for (KeyedPiece& each : pieces) {
    const auto lightest = std::ranges::min_element(efforts);
    if (each.piece->optimised) *lightest += each.piece->effort;
    batches[each.piece->optimised ? lightest - efforts.begin() : count].push_back(std::move(each));
  }
  std::erase_if(batches, [](const Batch& batch) { return batch.empty(); });
  return batches;
}

SourceFile source_of(const Batch& batch) {
  SourceFile file{"#include \"tilelib/tilelib.h\"\n", batch[0].piece->optimised};
  for (const auto& [piece, key] : batch) {
    file.text += text(piece->definition.text, "\nextern \"C\" [[gnu::visibility(\"default\")]] const auto ",
                      exported_name(key), " = ", piece->name, ";\n");
  }
  return file;
}

}  // namespace tilewright::jit
