#include "tools/work.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "ir/decoding.h"
#include "ir/effects.h"
#include "support/support.h"
#include "tilewright/threads.h"

namespace tilewright::tools {
namespace {

using namespace ir;

double operations_per_point(const Op& op) {
  double count = op.is<Reduce>() || op.is<Scan>() || op.is<TopK>() || op.is<Sort>() ? 1 : 0;
  for (const Expr& operand : op.operands) {
    for (const Node& node : operand.nodes) {
      const auto* apply = std::get_if<Apply>(&node.what);
      count += apply != nullptr && apply->fn != Fn::Convert && apply->fn != Fn::Bitcast ? 1 : 0;
    }
  }
  return count;
}

bool is_guard(const Op& op) { return op.is<Loop>() && op.as<Loop>()->kept; }

class Walker {
 public:
  Walker(const Plan& plan, const runtime::Binding& call)
      : function_(plan.lowered),
        values_(function_.next_id),
        known_(function_.next_id),
        result_{.stages = std::vector<Work>(plan.stages.size())} {
    for (size_t i = 0; i < function_.integers.size(); ++i) name(function_.integers[i], call.integers()[i]);
    set(*function_.workers, get_num_threads());
    const Values written = effects_of({.kind = Loop{}, .regions = {function_.body}}).writes;
    for (size_t i = 0; i < function_.arguments.size(); ++i) {
      const Value& argument = function_.arguments[i];
      held_[argument] = bytes(argument).value_or(0);
      if (!written.contains(argument)) data_[argument] = static_cast<const char*>(call.data()[i]);
    }
  }

  Estimate run() && {
    result_.workspace = static_cast<int64_t>(std::min(region(function_.body, {}), 0x1p62));
    for (const auto& [key, touched] : touched_) {
      const auto& [stage, buffer, writing] = key;
      result_.stages[stage].bytes += std::min(touched, held_[buffer]);
    }
    return std::move(result_);
  }

 private:
  struct Context {
    int stage = 0;
    double times = 1;    // how many runs this one stands for
    int64_t spread = 1;  // how many samples the loops around it take
  };

  void set(const Index& symbol, std::optional<int64_t> value) {
    known_[symbol_id(symbol)] = value.has_value();
    values_[symbol_id(symbol)] = value.value_or(0);
  }

  void name(const Index& symbol, std::optional<int64_t> value) {
    set(symbol, value);
    if (!value) return;
    int64_t& largest = result_.sizes.try_emplace(symbol_id(symbol), *value).first->second;
    largest = std::max(largest, *value);
  }

  std::optional<int64_t> look_up(const Element& element) {
    if (const auto found = extremes_.find(element.value); found != extremes_.end()) {
      auto& [maker, result] = found->second;
      if (maker != nullptr) result = extreme(*std::exchange(maker, nullptr));
      return result;
    }
    const std::optional<Scalar> found = item(element);
    return found ? std::optional(to_integer(*found)) : std::nullopt;
  }

  // Of a mask's data in a tile, if that is a row or a column of arguments.
  std::optional<int64_t> extreme(const Op& op) {
    constexpr int64_t kLongest = 4096;
    const std::optional<int64_t> count = op.axes.empty() ? 1 : value(op.axes[0].extent);
    if (op.axes.size() > 1 || !count || *count > kLongest) return std::nullopt;
    std::optional<Scalar> total;
    for (int64_t i = 0; i < *count; ++i) {
      if (!op.axes.empty()) set(op.axes[0].var, i);
      const std::optional<Scalar> next = formula(op.operands[0]);
      if (!next) return std::nullopt;
      total = total ? evaluate(op.as<Reduce>()->combine, std::array{*total, *next}, next->dtype) : next;
    }
    return total ? std::optional(to_integer(*total)) : std::nullopt;
  }

  std::optional<Scalar> formula(const Expr& expr) {
    std::vector<Scalar> values;
    values.reserve(expr.nodes.size());
    for (const Node& node : expr.nodes) {
      using Found = std::optional<Scalar>;
      const Found found =
          std::visit(Match{
                         [&](const Scalar& x) -> Found { return x; },
                         [&](const Iota& x) -> Found {
                           const std::optional<int64_t> at = value(x.index);
                           return at ? Found(from_integer(node.dtype, *at)) : std::nullopt;
                         },
                         [&](const Element& x) { return item(x); },
                         [&](const Apply& x) -> Found {
                           std::array<Scalar, 3> given{};
                           for (size_t i = 0; i < x.used().size(); ++i) given[i] = values[x.operands[i]];
                           return evaluate(x.fn, std::span(given).first(x.used().size()), node.dtype);
                         },
                     },
                     node.what);
      if (!found) return std::nullopt;
      values.push_back(*found);
    }
    return values.back();
  }

  std::optional<Scalar> item(const Element& element) {
    const auto data = data_.find(element.value);
    if (data == data_.end()) return std::nullopt;
    result_.reads_data = true;
    for (int d = 0; d < element.value->rank(); ++d) {
      const auto at = value(element.at[d]);
      if (!at || *at < 0 || at >= value(element.value->shape[d])) return std::nullopt;
    }
    Scalar found{element.value->dtype};
    const int size = item_size(found.dtype);
    std::memcpy(&found.bits, data->second + *value(address(element)) * size, size);
    if (found.dtype == DType::Bool) found.bits = found.bits != 0 ? 1 : 0;
    return found;
  }

  std::optional<int64_t> value(const Index& index) {
    if (const auto constant = index.constant()) return constant;
    bool known = true;
    for_each_symbol(index, [&](const Atom& symbol) { known = known && known_[symbol.id]; });
    const int64_t found = !known ? 0 : evaluate(index, values_, [&](const Atom& atom) {
      const auto read = look_up(looked_up(atom));
      known = known && read;
      return read.value_or(0);
    });
    return known ? std::optional(found) : std::nullopt;
  }

  std::optional<double> count(std::span<const Index> sizes) {
    double product = 1;
    for (const Index& size : sizes) {
      const auto found = value(size);
      if (!found) return std::nullopt;
      product *= static_cast<double>(std::max<int64_t>(*found, 0));
    }
    return product;
  }

  std::optional<double> bytes(const Value& buffer) {
    const auto items = count(buffer->shape);
    return items ? std::optional(*items * item_size(buffer->dtype)) : std::nullopt;
  }

  void give_up(const Op& op, int stage) {
    if (const auto* launch = op.as<Launch>()) stage = launch->stage;
    if (op.is_primitive()) result_.stages[stage].known = false;
    if (is_workspace(op)) result_.workspace_known = false;
    for (const Region& inner : op.regions) {
      for (const Op& nested : inner.ops) give_up(nested, stage);
    }
  }

  [[nodiscard]] bool is_workspace(const Op& op) const {
    const auto* alloc = op.as<Alloc>();
    return alloc != nullptr && !alloc->reuses && !alloc->offset &&
           !contains(function_.results, op.results[0]);
  }

  // These give the most workspace that is held at once.
  double region(const Region& body, Context context) {
    double held = 0;
    double peak = 0;
    for (const Op& op : body.ops) {
      if (const auto* let = op.as<Let>()) {
        name(let->symbol, value(let->value));
      } else if (const auto* alloc = op.as<Alloc>(); alloc != nullptr && !alloc->offset) {
        const auto size = bytes(op.results[0]);
        if (!size) give_up(op, context.stage);
        held_[op.results[0]] += context.times * size.value_or(0);
        held += is_workspace(op) ? size.value_or(0) : 0;
      } else if (const auto* meeting = op.as<Join>()) {
        context.times /= static_cast<double>(std::max<int64_t>(value(meeting->count).value_or(1), 1));
      } else if (op.is_primitive()) {
        primitive(op, context);
      } else if (!op.regions.empty()) {
        peak = std::max(peak, held + control(op, context));
      }
    }
    return std::max(peak, held);
  }

  double control(const Op& op, Context context) {
    const auto* branch = op.as<If>();
    const auto* launch = op.as<Launch>();
    const auto condition = branch != nullptr ? value(branch->condition) : 0;
    if (is_guard(op) && !value(op.axes[0].extent)) {
      set(op.axes[0].extent, 1);
      result_.stages[context.stage].may_skip = true;
    }
    const auto iterations = count(extents(op));
    if (!condition || !iterations || (op.is<Loop>() && (op.axes.empty() || may_break(op.regions[0])))) {
      give_up(op, context.stage);
      return 0;
    }
    if (branch != nullptr) return region(op.regions[*condition > 0 ? 0 : 1], context);
    if (*iterations == 0) return 0;
    if (op.is<Loop>() && std::ranges::any_of(op.regions[0].ops, is_guard)) return sample_kept(op, context);
    if (launch == nullptr) return sample(op.axes, op.regions[0], context);
    context.stage = launch->stage;
    Work& work = result_.stages[context.stage];
    work.tasks += context.times * *iterations;
    work.scratch = std::max(work.scratch, value(launch->scratch).value_or(0));
    return sample(op.axes, op.regions[0], context) * std::min<double>(*iterations, get_num_threads());
  }

  static bool may_break(const Region& body) {
    return std::ranges::any_of(body.ops, [](const Op& op) {
      return op.is<Break>() || (op.is<If>() && std::ranges::any_of(op.regions, may_break));
    });
  }

  static std::vector<Index> extents(const Op& op) {
    std::vector<Index> all;
    all.reserve(op.axes.size());
    for (const Axis& axis : op.axes) all.push_back(axis.extent);
    return all;
  }

  // Evenly spaced iterations stand for all but the last, which is often a tail and stands for itself.
  double sample(std::span<const Axis> axes, const Region& body, const Context& context) {
    if (axes.empty()) return region(body, context);
    const int64_t last = *value(axes[0].extent) - 1;
    const int64_t samples = std::min<int64_t>(last, context.spread < 32     ? 16
                                                    : context.spread < 512  ? 8
                                                    : context.spread < 4096 ? 3
                                                                            : 1);
    double peak = 0;
    for (int64_t i = 0; i <= samples; ++i) {
      const double stands_for = i == samples ? 1 : static_cast<double>(last) / static_cast<double>(samples);
      set(axes[0].var,
          i == samples ? last : static_cast<int64_t>((static_cast<double>(i) + 0.5) * stands_for));
      peak =
          std::max(peak, sample(axes.subspan(1), body,
                                {context.stage, context.times * stands_for, context.spread * (samples + 1)}));
    }
    return peak;
  }

  // The same for the blocks that a mask keeps, which may be too few for a sample of all to meet.
  double sample_kept(const Op& loop, const Context& context) {
    constexpr int64_t kMostTested = 4096;
    constexpr size_t kMostSamples = 4;
    const int64_t count = value(loop.axes[0].extent).value_or(0);
    const int64_t step = (count + kMostTested - 1) / kMostTested;
    std::vector<int64_t> kept;
    for (int64_t i = 0; i < count; i += step) {
      set(loop.axes[0].var, i);
      if (is_kept(loop.regions[0])) kept.push_back(i);
    }
    double peak = 0;
    const size_t others = std::min(kept.size(), kMostSamples + 1) - (kept.empty() ? 0 : 1);
    for (size_t i = 0; i <= others && !kept.empty(); ++i) {
      const bool is_last = i == others;
      const double stands_for =
          is_last ? 1 : static_cast<double>(kept.size() - 1) / static_cast<double>(others);
      set(loop.axes[0].var, is_last ? kept.back() : kept[i * (kept.size() - 1) / others]);
      const double times = context.times * stands_for * static_cast<double>(step);
      peak = std::max(peak, region(loop.regions[0], {context.stage, times, context.spread * 4}));
    }
    return peak;
  }

  bool is_kept(const Region& body) {
    for (const Op& op : body.ops) {
      if (const auto* let = op.as<Let>()) set(let->symbol, value(let->value));
      if (is_guard(op)) {
        set(op.axes[0].var, 0);
        return value(op.axes[0].extent).value_or(1) > 0 && is_kept(op.regions[0]);
      }
      note_extreme(op);
    }
    return true;
  }

  void note_extreme(const Op& op) {
    if ((op.is<Reduce>() || op.is<Map>()) && op.results[0]->rank() == 0) extremes_[op.results[0]] = {&op, 0};
  }

  void primitive(const Op& op, const Context& context) {
    note_extreme(op);
    const auto points = count(extents(op));
    if (!points) return give_up(op, context.stage);
    Work& work = result_.stages[context.stage];
    if (op.is<Contract>()) {
      work.products[text(op.operands[0].dtype())] += 2 * context.times * *points;
    } else {
      work.arithmetic += context.times * *points * operations_per_point(op);
    }
    const auto touch = [&](const Element& element, bool writing, double share = 1) {
      if (element.value->space != Space::Buffer) return;
      std::vector<Index> walked;
      for (const Axis& axis : op.axes) {
        if (std::ranges::any_of(element.at, [&](const Index& at) { return depends_on(at, axis.var); }))
          walked.push_back(axis.extent);
      }
      touched_[{context.stage, element.value, writing}] +=
          share * context.times * std::min(*count(walked), *points) * item_size(element.value->dtype);
    };
    for (int i = 0; i < length(op.operands); ++i) {
      double share = 1;  // of an item, for each point
      if (decodes(op) && i >= Contract::kFirstSource) {
        const Decoding& decoding = *op.as<Contract>()->decoding;
        const Decoding::Source& source = decoding.sources[i - Contract::kFirstSource];
        share = static_cast<double>(source.items) / (source.moves ? decoding.period : 1);
      }
      for (const Element* element : op.operands[i].elements()) touch(*element, false, share);
    }
    if (const auto* store = op.as<Store>()) touch(store->target, true);
  }

  const Function& function_;
  std::vector<int64_t> values_;
  std::vector<bool> known_;
  std::map<Value, const char*> data_;  // of the arguments that do not change
  // The tiles of one item: what makes each until it is first read, and then its value.
  std::map<Value, std::pair<const Op*, std::optional<int64_t>>> extremes_;
  std::map<Value, double> held_;  // each buffer's bytes, over all the times that it is allocated
  std::map<std::tuple<int, Value, bool>, double> touched_;
  Estimate result_;
};

}  // namespace

Estimate estimate_work(const Plan& plan, const runtime::Binding& call) { return Walker(plan, call).run(); }

}  // namespace tilewright::tools
