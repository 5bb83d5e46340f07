#include "backends/cpu/plan_buffers.h"

#include "backends/cpu/product.h"
#include "ir/access.h"
#include "ir/effects.h"
#include "passes/lives.h"
#include "support/support.h"

namespace tilewright::cpu {
namespace {

using namespace ir;
using passes::Life;
using passes::Lives;

constexpr int64_t kAlignment = 64;

Index aligned(const Index& bytes) { return ceil_div(bytes, kAlignment) * kAlignment; }

class ScratchPlanner {
 public:
  ScratchPlanner(Op& launch)
      : body_(launch.regions[0]), launch_(std::get<Launch>(launch.kind)), lives_(body_) {}

  void run() {
    for (const auto& [later, earlier] : lives_.carried_in_place(body_)) share(later, earlier);
    std::vector<Block> blocks = gather_blocks();
    // Run-time sizes go last, so that every other offset is a constant.
    std::ranges::stable_partition(blocks,
                                  [](const Block& block) { return block.bytes.constant().has_value(); });
    Index end;
    std::map<Value, std::optional<Index>> offsets;  // of buffers
    for (size_t b = 0; b < blocks.size(); ++b) {
      Block& block = blocks[b];
      block.offset = block.bytes.constant() ? first_fit(block, std::span(blocks).first(b)) : end;
      end = block.bytes.constant() ? max(end, block.offset + block.bytes) : end + block.bytes;
      for (const Value& array : block.tiles)
        (array->space == Space::Tile ? array->offset : offsets[array]) = block.offset;
    }
    Index work;
    for_each_region(body_, [&](Region& region) {
      for (Op& op : region.ops) {
        work = max(work, work_bytes(op));
        if (op.is<Alloc>()) op.kind = Alloc{.offset = offsets.at(op.results[0])};
      }
    });
    launch_.work = end;
    launch_.scratch = end + work;
  }

 private:
  struct Block {
    std::vector<Value> tiles;
    Life life;
    Index bytes;
    Index offset;
  };

  Value leader(const Value& tile) const {
    const auto next = shared_with_.find(tile);
    return next == shared_with_.end() ? tile : leader(next->second);
  }

  void share(const Value& tile, const Value& earlier) {
    if (leader(tile) != leader(earlier)) shared_with_[leader(tile)] = leader(earlier);
  }

  [[nodiscard]] std::vector<Block> gather_blocks() const {
    std::vector<Block> blocks;
    std::map<Value, size_t> position;
    for (const Value& tile : lives_.arrays) {
      const Life life = lives_.of.at(tile);
      const auto [entry, is_new] = position.try_emplace(leader(tile), blocks.size());
      if (is_new) blocks.push_back({.life = life, .bytes = aligned(tile_bytes(*tile))});
      Block& block = blocks[entry->second];
      block.tiles.push_back(tile);
      block.life.last = std::max(block.life.last, life.last);
    }
    return blocks;
  }

  static int64_t first_fit(const Block& block, std::span<const Block> placed) {
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (const Block& other : placed) {
      if (other.life.meets(block.life))
        taken.emplace_back(offset(other.offset), offset(other.offset + other.bytes));
    }
    std::ranges::sort(taken);
    int64_t start = 0;
    for (const auto& [begin, end] : taken) {
      if (start + offset(block.bytes) <= begin) break;
      start = std::max(start, end);
    }
    return start;
  }

  Region& body_;
  Launch& launch_;
  Lives lives_;
  std::map<Value, Value> shared_with_;
};

// When a buffer is in use, counted in launches. Those in a loop over bands count one by one.
struct Use {
  int first = 0;  // how many came before its first use, if one loop over bands has it to itself
  int last = 0;   // how many there were up to its last
  bool only_tasks = true;
};

int count_launches(const Op& op) {
  if (!is_banded(op)) return op.regions.empty() ? 0 : 1;
  return static_cast<int>(
      std::ranges::count_if(op.regions[0].ops, [](const Op& inner) { return inner.is<Launch>(); }));
}

Values touched(const Op& op) {
  Effects effects = effects_of(op);
  effects.reads.merge(effects.writes);
  return std::move(effects.reads);
}

std::map<Value, Use> find_uses(const Region& region) {
  std::map<Value, int> users;
  for (const Op& op : region.ops) {
    for (const Value& buffer : touched(op)) ++users[buffer];
  }
  std::map<Value, Use> uses;
  int launches = 0;
  for (const Op& op : region.ops) {
    int position = launches;
    launches += count_launches(op);
    // Such a buffer carries nothing from one band to the next. Any other is in use for the whole loop.
    const auto is_private = [&](const Value& buffer) { return is_banded(op) && users[buffer] == 1; };
    for (const Value& buffer : touched(op)) {
      if (!is_private(buffer))
        uses[buffer] = {.last = launches, .only_tasks = uses[buffer].only_tasks && !op.regions.empty()};
    }
    for (const Op& inner : is_banded(op) ? std::span(op.regions[0].ops) : std::span<const Op>()) {
      for (const Value& buffer : touched(inner)) {
        if (!is_private(buffer)) continue;
        Use& use = uses.try_emplace(buffer, Use{.first = position}).first->second;
        use.last = position + 1;
        use.only_tasks = use.only_tasks && inner.is<Launch>();
      }
      position += inner.is<Launch>() ? 1 : 0;
    }
  }
  return uses;
}

// A buffer reuses the memory of one that is large enough and has been idle for a few launches. Reusing it
// sooner would keep the two launches from overlapping.
void plan_workspace(const Function& function, Region& region) {
  constexpr int kIdleLaunches = 2;
  std::map<Value, Use> uses = find_uses(region);
  const auto bytes = [](const Value& buffer) { return product(buffer->shape) * item_size(buffer->dtype); };
  std::vector<std::pair<Value, Use>> blocks;
  int launches = 0;
  for (Op& op : region.ops) {
    launches += count_launches(op);
    if (!op.is<Alloc>() || op.as<Alloc>()->unless || contains(function.results, op.results[0]) ||
        !uses[op.results[0]].only_tasks)
      continue;
    const Value& buffer = op.results[0];
    const int first = std::max(launches, uses[buffer].first);
    const auto idle = std::ranges::find_if(blocks, [&](const auto& block) {
      return block.second.last + kIdleLaunches <= first &&
             provably_at_most(bytes(buffer), bytes(block.first));
    });
    if (idle == blocks.end()) {
      blocks.emplace_back(buffer, uses[buffer]);
    } else {
      op.kind = Alloc{idle->first};
      idle->second.last = std::max(uses[buffer].last, first);
    }
  }
}

void plan_region(const Function& function, Region& region) {
  for (Op& op : region.ops) {
    if (op.is<Launch>() && !op.as<Launch>()->nests) {
      ScratchPlanner(op).run();
    } else {
      for (Region& inner : op.regions) plan_region(function, inner);
    }
  }
  plan_workspace(function, region);
}

}  // namespace

void plan_buffers(Function& function) { plan_region(function, function.body); }

}  // namespace tilewright::cpu
