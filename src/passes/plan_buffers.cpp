#include "passes/plan_buffers.h"

#include "ir/chain.h"
#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

constexpr int64_t kAlignment = 64;

Index aligned(const Index& bytes) { return ceil_div(bytes, kAlignment) * kAlignment; }

// Steps count operations in program order, with a chain as one.
struct Life {
  int first = 0;
  int last = 0;
  [[nodiscard]] bool meets(const Life& other) const { return first <= other.last && other.first <= last; }
};

class Lives {
 public:
  explicit Lives(const Region& region) { visit(region); }

  // In order of definition. Tiles that stay in registers are left out.
  std::vector<Value> arrays;
  std::map<Value, Life> of;

 private:
  void define(const Value& array) {
    arrays.push_back(array);
    of[array] = {step_, step_};
  }

  void use(const Value& array) {
    if (const auto life = of.find(array); life != of.end()) life->second.last = step_;
  }

  void visit(const Region& region) {
    for (size_t i = 0; i < region.ops.size(); ++i) {
      const Op& op = region.ops[i];
      if (!op.chained) ++step_;
      for (const Value& array : arrays_read(op)) use(array);
      if (const auto* store = op.as<Store>()) use(store->target.value);

      const int entry = step_;
      // A branch writes its results before it ends.
      if (op.is<If>()) std::ranges::for_each(op.results, [&](const Value& result) { define(result); });
      for (const Region& inner : op.regions) {
        for (const Value& parameter : inner.parameters) define(parameter);
        visit(inner);
        ++step_;
        for (const Value& array : inner.yields) use(array);
      }
      if (op.is<Loop>()) {
        // What a turn reads from outside must last for the next.
        for (auto& [array, life] : of) {
          if (life.first <= entry && life.last > entry) life.last = step_;
        }
        for (const Value& parameter : op.regions[0].parameters) use(parameter);
      }
      const bool passes_on = !op.results.empty() && i + 1 < region.ops.size() && region.ops[i + 1].chained;
      for (const Value& result : op.results) {
        if (op.is<If>()) {
          use(result);
        } else if (!passes_on || outlives_chain(region, i)) {
          define(result);
        }
      }
    }
  }

  int step_ = 0;
};

// Whether `carried` may be overwritten while `op` runs: it is read point by point, or is a TopK's state.
bool updates_in_place(const Op& op, const Value& carried) {
  if (op.is_primitive() && !contains(arrays_read(op), carried)) return true;
  if (op.is<TopK>()) return contains(op.inputs, carried);
  return op.is<Map>() && std::ranges::all_of(op.elements(), [&](const Element* element) {
           return element->value != carried || element->at == op.result_vars();
         });
}

class ScratchPlanner {
 public:
  ScratchPlanner(Op& launch, const Target& target)
      : body_(launch.regions[0]), launch_(std::get<Launch>(launch.kind)), target_(target), lives_(body_) {}

  void run() {
    share_carried(body_);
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

  static bool is_last_reader(const Region& region, const Op& op, const Value& tile) {
    bool after = false;
    bool read_later = contains(region.yields, tile);
    walk(region, [&](const Op& other) {
      read_later = read_later || (after && contains(arrays_read(other), tile));
      after = after || &other == &op;
    });
    return !read_later;
  }

  void share_carried(const Region& region) {
    for (const Op& op : region.ops) {
      for (const Region& inner : op.regions) share_carried(inner);
      if (!op.is<Loop>()) continue;
      const Region& body = op.regions[0];
      for (size_t i = 0; i < op.results.size(); ++i) {
        const Value& parameter = body.parameters[i];
        share(op.results[i], parameter);
        if (lives_.of.at(op.inputs[i]).last == lives_.of.at(parameter).first &&
            std::ranges::count(op.inputs, op.inputs[i]) == 1) {
          share(parameter, op.inputs[i]);
        }
        const auto maker = std::ranges::find_if(
            body.ops, [&](const Op& inner) { return contains(inner.results, body.yields[i]); });
        if (maker == body.ops.end() || !is_last_reader(body, *maker, parameter)) continue;
        if (maker->is<Loop>()) {  // which carries it on in turn
          const auto position = std::ranges::find(maker->results, body.yields[i]) - maker->results.begin();
          if (maker->inputs[position] == parameter && std::ranges::count(maker->inputs, parameter) == 1)
            share(body.yields[i], parameter);
          continue;
        }
        auto head = maker;
        while (head->chained) --head;
        if (std::all_of(head, maker + 1,
                        [&](const Op& inner) { return updates_in_place(inner, parameter); })) {
          share(body.yields[i], parameter);
        }
      }
    }
  }

  [[nodiscard]] std::vector<Block> gather_blocks() const {
    std::vector<Block> blocks;
    std::map<Value, size_t> position;
    for (const Value& tile : lives_.arrays) {
      const Life life = lives_.of.at(tile);
      const auto [entry, is_new] = position.try_emplace(leader(tile), blocks.size());
      if (is_new) blocks.push_back({.life = life, .bytes = aligned(tile_bytes(*tile, target_))});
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
  const Target& target_;
  Lives lives_;
  std::map<Value, Value> shared_with_;
};

// A buffer takes over one that is large enough and has been idle for a few launches. Sooner, and the two
// launches that use them could not overlap.
void plan_workspace(const Function& function, Region& region) {
  constexpr int kIdleLaunches = 2;
  struct Use {
    int last = 0;  // how many launches there were up to then
    bool only_tasks = true;
  };
  std::map<Value, Use> uses;
  int launches = 0;
  for (const Op& op : region.ops) {
    launches += op.regions.empty() ? 0 : 1;
    const Effects effects = effects_of(op);
    for (const Values* values : {&effects.reads, &effects.writes}) {
      for (const Value& value : *values)
        uses[value] = {launches, uses[value].only_tasks && !op.regions.empty()};
    }
  }
  const auto bytes = [](const Value& buffer) { return product(buffer->shape) * item_size(buffer->dtype); };
  std::vector<std::pair<Value, Use>> blocks;
  launches = 0;
  for (Op& op : region.ops) {
    launches += op.regions.empty() ? 0 : 1;
    if (!op.is<Alloc>() || contains(function.results, op.results[0]) || !uses[op.results[0]].only_tasks)
      continue;
    const Value& buffer = op.results[0];
    const auto idle = std::ranges::find_if(blocks, [&](const auto& block) {
      return block.second.last + kIdleLaunches <= launches &&
             provably_at_most(bytes(buffer), bytes(block.first));
    });
    if (idle == blocks.end()) {
      blocks.emplace_back(buffer, uses[buffer]);
    } else {
      op.kind = Alloc{idle->first};
      idle->second.last = std::max(uses[buffer].last, launches);
    }
  }
}

void plan_region(const Function& function, Region& region, const Target& target) {
  for (Op& op : region.ops) {
    if (op.is<Launch>() && !op.as<Launch>()->nests) {
      ScratchPlanner(op, target).run();
    } else {
      for (Region& inner : op.regions) plan_region(function, inner, target);
    }
  }
  plan_workspace(function, region);
}

}  // namespace

void plan_buffers(Function& function, const Target& target) { plan_region(function, function.body, target); }

}  // namespace tilewright::passes
