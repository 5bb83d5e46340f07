#include "backends/device/shared_splits.h"

#include "ir/access.h"
#include "ir/effects.h"
#include "passes/loops/independent_axis.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;

constexpr int64_t kMostSplits = 64;  // which one task merges
// About half of a ragged batch's slots are empty.
constexpr int64_t kSlotsPerCore = 4;

// The branch in which the tasks of a launch store their partial results and meet, and their meeting.
std::pair<const Op*, const Join*> find_meeting(const Op& launch) {
  std::pair<const Op*, const Join*> found{};
  walk(launch.regions[0], [&](const Op& op) {
    for (const Op& inner : op.is<If>() ? std::span(op.regions[0].ops) : std::span<const Op>{}) {
      if (inner.is<Join>()) found = {&op, inner.as<Join>()};
    }
  });
  return found;
}

}  // namespace

bool SharedSplits::bound(Region& region) {
  for (size_t at = 0; at < region.ops.size(); ++at) {
    Op& op = region.ops[at];
    if (!op.is<Launch>()) {
      if (!std::ranges::all_of(op.regions, [&](Region& inner) { return bound(inner); })) return false;
      continue;
    }
    const auto [branch, meeting] = find_meeting(op);
    if (meeting == nullptr) continue;
    const Join join = *meeting;
    const Values workspace = effects_of(*branch).writes;
    const auto definition = [&](const Index& symbol) {
      return std::ranges::find_if(region.ops,
                                  [&](const Op& x) { return x.is<Let>() && x.as<Let>()->symbol == symbol; });
    };
    const auto share = definition(join.share);
    const auto count = definition(join.count);
    if (share == region.ops.end() || count != share + 1) return false;

    // Neighbouring splits are merged.
    const Index most = function_.new_symbol("most_splits", {1, kMostSplits});
    const Index finest = function_.new_symbol("finest_split", {.low = 1});
    const Index all = function_.new_symbol("finest_splits", {.low = 1});
    const Index merged = function_.new_symbol("merged", {.low = 1});
    Substitution before;
    before.set(join.share, finest);
    const std::vector<Op> lets{{.kind = Let{finest, share->as<Let>()->value}},
                               {.kind = Let{all, before(count->as<Let>()->value)}},
                               {.kind = Let{merged, ceil_div(all, most)}}};
    share->kind = Let{join.share, finest * merged};
    count->kind = Let{join.count, min(ceil_div(all, merged), most)};
    region.ops.insert(share, lets.begin(), lets.end());
    at += lets.size();
    at -= std::erase_if(region.ops, [&](const Op& x) {
      return x.is<Alloc>() ? workspace.contains(x.results[0])
                           : x.is<Store>() && workspace.contains(destination(x).value);
    });
    splits_[join.counter.value] = {
        most, {finest, all, merged, join.share, join.count}, {workspace.begin(), workspace.end()}};
  }
  return true;
}

void SharedSplits::place(Op& launch, std::vector<Op>& host, int cores) const {
  const Join* meeting = find_meeting(launch).second;
  const std::optional<Join> own = meeting == nullptr ? std::nullopt : std::optional(*meeting);
  // It runs the scalar code around the other launches too, but has no use for their splits.
  std::vector<Index> unused;
  for (const auto& [counter, split] : splits_) {
    if (!own || counter != own->counter.value)
      unused.insert(unused.end(), split.lets.begin(), split.lets.end());
  }
  for_each_region(launch.regions[0], [&](Region& region) {
    std::erase_if(region.ops,
                  [&](const Op& op) { return op.is<Let>() && contains(unused, op.as<Let>()->symbol); });
  });
  if (!own) return;
  const Join& join = *own;
  const auto& [most, lets, buffers] = splits_.at(join.counter.value);
  Index tile;
  Index tiles = 1;
  for (const Axis& axis : std::span(launch.axes).first(launch.axes.size() - 1)) {
    tile = tile * axis.extent + axis.var;
    tiles = tiles * axis.extent;
  }
  const Index wanted = floor_div(kSlotsPerCore * cores, max(tiles, 1));
  host.push_back({.kind = Let{most, min(max(wanted, 1), kMostSplits)}});

  const Index split_tiles = tiles * min(most - 1, 1);
  std::map<Value, Value> shared;
  for (const Value& buffer : buffers) {
    Shape shape = buffer->shape;
    shape[0] = buffer == join.counter.value ? split_tiles : split_tiles * most;
    shared[buffer] = function_.new_buffer(buffer->name, buffer->dtype, shape);
    host.push_back({.kind = Alloc{}, .results = {shared[buffer]}});
  }
  const Value& arrivals = shared[join.counter.value];
  const Axis counter = function_.new_axis("i", split_tiles);
  host.push_back({.kind = Store{{arrivals, {counter.var}}},
                  .axes = {counter},
                  .operands = {fill(from_integer(DType::Int32, 0))},
                  .lane = 0});
  const auto move = [&](Element element) {
    if (!shared.contains(element.value)) return element;
    element.at[0] = element.at[0] - join.counter.at[0] * join.count + tile * most;
    return Element{shared.at(element.value), element.at};
  };
  for_each_region(launch.regions[0], [&](Region& region) {
    for (Op& op : region.ops) {
      passes::move_accesses(op, {}, move);
      if (auto* moved = std::get_if<Join>(&op.kind)) moved->counter = {arrivals, {tile}};
    }
  });
}

}  // namespace tilewright::device
