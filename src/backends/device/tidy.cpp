#include "backends/device/tidy.h"

#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;

void drop_unread(Region& region, Values& read) {
  read.insert(region.yields.begin(), region.yields.end());
  for (auto op = region.ops.end(); op != region.ops.begin();) {
    --op;
    if (op->is<Map>() && !read.contains(op->results[0])) {
      op = region.ops.erase(op);
      continue;
    }
    for (Region& inner : op->regions) drop_unread(inner, read);
    for (const Value& array : arrays_read(*op)) read.insert(array);
  }
}

void sink_fills(Region& region, const Values& inputs, std::map<Value, Op>& fills) {
  std::vector<Op> ops;
  for (Op& op : region.ops) {
    if (op.is<Map>() && op.elements().empty() && inputs.contains(op.results[0])) {
      const Value tile = op.results[0];
      fills[tile] = std::move(op);
      continue;
    }
    for (const Value& input : op.inputs) {
      if (auto fill = fills.extract(input)) ops.push_back(std::move(fill.mapped()));
    }
    for (Region& inner : op.regions) sink_fills(inner, inputs, fills);
    ops.push_back(std::move(op));
  }
  region.ops = std::move(ops);
}

}  // namespace

void tidy(Region& task) {
  Values read;
  drop_unread(task, read);
  Values inputs;
  walk(task, [&](const Op& op) { inputs.insert(op.inputs.begin(), op.inputs.end()); });
  std::map<Value, Op> fills;
  sink_fills(task, inputs, fills);
}

}  // namespace tilewright::device
