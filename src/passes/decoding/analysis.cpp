#include "passes/decoding/analysis.h"

#include <cmath>
#include <numeric>

#include "ir/content.h"
#include "passes/decoding/codes.h"
#include "passes/decoding/reader.h"
#include "passes/ranges.h"
#include "support/interrupt.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

constexpr int kShortestBlock = 8;
constexpr std::array kPeriods{8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024};
constexpr int kMostSources = 40;
constexpr int64_t kLongestRun = 2048;     // items
constexpr int64_t kMostInterleaved = 16;  // rows

// value(code) * scale + offset, where only the code depends on bits of the weight's own.
struct Weight {
  int code;
  int table;  // the item that gives the code's value, or -1 if it is its own
  int scale;
  int offset;  // or -1
};

class Analyser {
 public:
  Analyser(const Turns& turns, int block) : turns_(turns), reader_(turns), steps_(reader_.steps) {
    decoding_.period = turns.period;
    decoding_.block = block;
  }

  DecodingAnalysis::Result run(const std::string& digest) && {
    std::vector<int> roots;
    for (int k = 0; k < turns_.period; ++k) {
      check_interrupt();
      for (const Bit& bit : steps_.facts(roots.emplace_back(reader_.read(k))).inputs) ++uses_[bit];
    }
    std::vector<Weight> weights;
    weights.reserve(roots.size());
    for (const int root : roots) weights.push_back(split(root, 0));
    std::vector<DecodingAnalysis::Start> starts = find_sources();
    find_codes(weights);
    find_blocks(weights);
    decoding_.digest = digest;
    return {std::make_shared<Decoding>(std::move(decoding_)), std::move(starts)};
  }

 private:
  // ---- A bit that a whole block depends on belongs to its scale or offset, and any other to a code.

  [[nodiscard]] bool is_shared(const Bit& bit) const { return uses_.at(bit) >= kShortestBlock; }
  [[nodiscard]] bool is_uniform(int step) const {
    return std::ranges::all_of(steps_.facts(step).inputs, [&](const Bit& bit) { return is_shared(bit); });
  }
  [[nodiscard]] bool is_own(int step) const {
    return std::ranges::none_of(steps_.facts(step).inputs, [&](const Bit& bit) { return is_shared(bit); });
  }

  int number(double value) { return steps_.constant(from_double(DType::Float32, value)); }
  int on_floats(Fn fn, int a, int b) {
    return steps_.apply(fn, DType::Float32, {a, steps_.apply(Fn::Convert, DType::Float32, {b})});
  }

  Weight scaled(Weight weight, Fn fn, int factor) {
    // Divide once for each turn, if that will do.
    const auto stays = [&](const Bit& bit) { return !moves(reader_.items[bit.source].element); };
    if (fn == Fn::Divide && std::ranges::all_of(steps_.facts(factor).inputs, stays))
      return scaled(weight, Fn::Mul, on_floats(fn, number(1), factor));
    if (const Step step = steps_[factor]; fn == Fn::Mul && step.kind == Step::Kind::Apply &&
                                          step.fn == Fn::Divide && step.dtype == DType::Float32 &&
                                          !std::ranges::all_of(steps_.facts(factor).inputs, stays) &&
                                          std::ranges::all_of(steps_.facts(step.operands[1]).inputs, stays))
      return scaled(scaled(weight, Fn::Mul, step.operands[0]), Fn::Divide, step.operands[1]);
    weight.scale = on_floats(fn, weight.scale, factor);
    if (weight.offset >= 0) weight.offset = on_floats(fn, weight.offset, factor);
    return weight;
  }

  Weight shifted(Weight weight, int term, double sign) {
    term = on_floats(Fn::Mul, number(sign), term);
    weight.offset = weight.offset < 0 ? term : on_floats(Fn::Add, weight.offset, term);
    return weight;
  }

  Weight split(int number_of_step, int depth) {
    constexpr int kDeepest = 64;
    const Step step = steps_[number_of_step];  // a copy, since the list grows
    const bool wraps = steps_.facts(number_of_step).wraps;
    if (is_uniform(number_of_step) || depth > kDeepest) throw Undecodable();
    if (is_own(number_of_step)) {
      if (step.table >= 0) return {step.operands[0], step.table, number(1), -1};
      // A factor such as 0.1 would hide that the values are integers.
      const bool has_factor = step.kind == Step::Kind::Apply && step.dtype == DType::Float32 &&
                              (step.fn == Fn::Mul || step.fn == Fn::Divide) &&
                              steps_.value(step.operands[1]) != nullptr;
      if (!has_factor && !steps_.facts(number_of_step).reads_table)
        return {number_of_step, -1, number(1), -1};
    }
    if (step.kind != Step::Kind::Apply || wraps) throw Undecodable();
    const int a = step.operands.front();
    const int b = step.operands.back();
    if (step.fn == Fn::Convert) {
      // Rounding to an integer or to eight bits loses too much to be skipped.
      if (is_float(step.dtype) ? item_size(step.dtype) == 1 : is_float(steps_[a].dtype)) throw Undecodable();
      return split(a, depth + 1);
    }
    if (step.fn == Fn::Neg) return scaled(split(a, depth + 1), Fn::Mul, number(-1));
    const bool is_first = is_uniform(b);
    if (!is_first && !is_uniform(a)) throw Undecodable();
    const Weight weight = split(is_first ? a : b, depth + 1);
    const int other = is_first ? b : a;
    if (step.fn == Fn::Mul || (step.fn == Fn::Divide && is_first)) return scaled(weight, step.fn, other);
    if (step.fn == Fn::Add) return shifted(weight, other, 1);
    if (step.fn != Fn::Sub) throw Undecodable();
    return is_first ? shifted(weight, other, -1) : shifted(scaled(weight, Fn::Mul, number(-1)), other, 1);
  }

  // ---- Items that lie side by side form one source.

  [[nodiscard]] bool moves(const Element& element) const { return read(element).depends_on(turns_.turn); }

  struct Run {
    int first;  // the item
    int axis;
    int64_t low;
    int64_t high;
    int64_t step = 0;  // it divides the distances between its items, in this turn and in others
  };

  static int contiguous_axis(const Array& buffer) {
    for (int d = buffer.rank() - 1; d >= 0; --d) {
      if (buffer.strides[d] == 1 && buffer.shape[d] != 1) return d;
    }
    return -1;
  }

  // Words that are evenly spaced may have those of other rows between them, and are read one by one.
  static int step_of(const Element& element, int64_t apart) {
    const bool is_spaced = item_size(element.value->dtype) == 4 && apart > 1 && apart <= kMostInterleaved;
    return is_spaced ? static_cast<int>(apart) : 1;
  }

  bool extend(Run& run, int item) const {
    const Element& element = reader_.items[item].element;
    Element first = reader_.items[run.first].element;
    if (run.axis < 0 || first.value != element.value) return false;
    const Index& at = element.at[run.axis];
    first.at[run.axis] = first.at[run.axis] - run.low + offset(at);
    const int64_t step = std::abs(offset(slope(at, turns_.turn).value_or(0)));
    const int64_t span = std::max(run.high, offset(at)) - std::min(run.low, offset(at));
    const int64_t apart = std::gcd(run.step, offset(at) - run.low);
    const int64_t longest = kLongestRun * step_of(element, apart);
    if (first != element || span >= (step != 0 ? std::min(step, longest) : longest)) return false;
    run.step = apart;
    if (offset(at) < run.low) std::tie(run.first, run.low) = std::pair(item, offset(at));
    run.high = std::max(run.high, offset(at));
    return true;
  }

  std::vector<DecodingAnalysis::Start> find_sources() {
    const std::vector<Reader::Item>& items = reader_.items;
    std::vector<Run> runs;
    places_.resize(items.size());
    for (const bool tables : {false, true}) {
      for (int i = 0; i < length(items); ++i) {
        if ((items[i].table_axis >= 0) != tables) continue;
        auto run = std::ranges::find_if(runs, [&](Run& other) { return !tables && extend(other, i); });
        if (run == runs.end()) {
          const int axis = tables ? items[i].table_axis : contiguous_axis(*items[i].element.value);
          const int64_t at = axis < 0 ? 0 : offset(items[i].element.at[axis]);
          const Index pitch = axis < 0 ? 0 : slope(items[i].element.at[axis], turns_.turn).value_or(0);
          run = runs.insert(run, {i, axis, at, tables ? at + items[i].table_size - 1 : at, offset(pitch)});
        }
        places_[i].source = static_cast<int>(run - runs.begin());
        if (length(runs) > kMostSources) throw Undecodable();
      }
    }
    for (Run& run : runs) run.step = step_of(items[run.first].element, run.step);
    for (int i = 0; i < length(items); ++i) {
      const Run& run = runs[places_[i].source];
      const int64_t before = run.axis < 0 ? 0 : (offset(items[i].element.at[run.axis]) - run.low) / run.step;
      places_[i].position = static_cast<int>(8 * before * item_size(items[i].element.value->dtype));
    }
    std::vector<DecodingAnalysis::Start> starts;
    for (const Run& run : runs) {
      const Reader::Item& first = items[run.first];
      decoding_.sources.push_back({first.element.value->dtype, run.axis,
                                   static_cast<int>((run.high - run.low) / run.step + 1),
                                   moves(first.element), first.table_axis >= 0, static_cast<int>(run.step)});
      Reader alone(turns_);
      alone.read(first.weight);
      const auto same = std::ranges::find(alone.items, first.element, &Reader::Item::element);
      starts.push_back({first.weight, static_cast<int>(same - alone.items.begin())});
    }
    return starts;
  }

  [[nodiscard]] Bit placed(const Bit& bit) const {
    return {places_[bit.source].source, places_[bit.source].position + bit.position, bit.flipped};
  }

  // ---- All codes must mean the same.

  void find_codes(std::vector<Weight>& weights) {
    std::map<std::vector<Step>, CodeValues> tabulated;
    const CodeValues* first = nullptr;
    for (Weight& weight : weights) {
      const std::vector<Bit> inputs = steps_.facts(weight.code).inputs;
      if (length(inputs) > kMostCodeBits || steps_.facts(weight.code).reads_table) throw Undecodable();
      int root = weight.code;
      const std::vector<Step> formula = steps_.extract({&root, 1}, [&](const Bit& bit) {
        return Bit{0, static_cast<int>(std::ranges::find(inputs, bit) - inputs.begin())};
      });
      if (!tabulated.contains(formula)) tabulated[formula] = tabulate(formula, length(inputs));
      const CodeValues& code = tabulated[formula];
      if (first == nullptr) first = &code;
      const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
      if (code.bits.empty() || !std::ranges::equal(code.values, first->values, same) ||
          weight.table != weights[0].table || (weight.table >= 0 && code.unit != 1))
        throw Undecodable();
      for (const Bit& bit : code.bits) {
        const Bit& input = inputs[bit.position];
        decoding_.codes.push_back(placed({input.source, input.position, bit.flipped}));
        // Such as a matrix whose columns are contiguous: nothing is gained by transposing single bytes.
        if (&bit == code.bits.data() && length(code.bits) == 8 &&
            decoding_.sources[decoding_.codes.back().source].bytes() < 4)
          throw Undecodable();
      }
      weight.scale = on_floats(Fn::Mul, weight.scale, number(code.unit));
    }
    decoding_.code_bits = length(first->bits);
    decoding_.values = first->values;
    decoding_.integers = first->integers;
    if (weights[0].table < 0) return;
    if (!decoding_.counts() || decoding_.values[0] != 0) throw Undecodable();
    decoding_.table = places_[weights[0].table].source;
    const DType items = decoding_.sources[decoding_.table].dtype;
    decoding_.values.clear();
    decoding_.integers.reset();
    if (is_integer(items) && item_size(items) == 1) decoding_.integers = range_of(items);
  }

  void find_blocks(const std::vector<Weight>& weights) {
    int& block = decoding_.block;
    for (int k = 1; k < length(weights); ++k) {
      if (weights[k].scale == weights[k - 1].scale && weights[k].offset == weights[k - 1].offset) continue;
      block = std::gcd(block, k);
    }
    if (block < kShortestBlock) throw Undecodable();
    const bool has_offsets = std::ranges::any_of(weights, [](const Weight& x) { return x.offset >= 0; });
    std::vector<int> roots;
    for (int k = 0; k < length(weights); k += block) {
      roots.push_back(weights[k].scale);
      if (has_offsets) roots.push_back(weights[k].offset >= 0 ? weights[k].offset : number(0));
    }
    decoding_.steps = steps_.extract(roots, [&](const Bit& bit) { return placed(bit); });
    for (Step& step : decoding_.steps) {
      if (item_size(step.dtype) == 8) throw Undecodable();  // it would need lanes of another width
      if (step.table >= 0) step.table = places_[step.table].source;
    }
    for (size_t i = 0; i < roots.size(); ++i)
      (has_offsets && i % 2 == 1 ? decoding_.offsets : decoding_.scales).push_back(roots[i]);
  }

  const Turns& turns_;
  Reader reader_;
  StepBuilder& steps_;
  std::map<Bit, int> uses_;  // by how many weights
  std::vector<Bit> places_;  // of each item's first bit
  Decoding decoding_;
};

}  // namespace

std::optional<Decoded> DecodingAnalysis::find(const Expr& operand, const std::vector<Axis>& axes, int block) {
  std::optional<std::vector<const Op*>> ops = formulas_.ancestors(operand);
  if (!ops) return std::nullopt;
  const Op whole{.kind = Map{}, .axes = axes, .operands = {operand}};
  ops->push_back(&whole);
  Content content(*ops);
  for (const Value& array : content.arrays) content.hash.add(formulas_.is_written(array));
  const std::string digest = content.hash.add(block).hex();

  const Axis& depth = axes.back();
  const auto turns_of = [&](int period) {
    const Index turn = function_.new_symbol("turn", {0, offset(depth.extent) / period - 1});
    return Turns{formulas_, operand, depth.var, turn, period};
  };
  const auto [entry, is_new] = known_.try_emplace(digest);
  Result& result = entry->second;
  // Any layout repeats in a row of one turn, so a turn that leaves a tail is the last resort.
  auto periods = kPeriods;
  std::ranges::stable_partition(periods, [&](int period) {
    return offset(depth.extent) % period == 0 || offset(depth.extent) >= int64_t{2} * period;
  });
  for (const int period : periods) {
    if (!is_new || result.decoding) break;
    if (period % block != 0 || period > offset(depth.extent)) continue;
    try {
      const Turns turns = turns_of(period);
      result = Analyser(turns, block).run(digest);
    } catch (const Undecodable& failure) {
      if (!failure.needs_longer_turn) break;
    }
  }
  if (!result.decoding) return std::nullopt;

  const Turns turns = turns_of(result.decoding->period);
  Substitution back;
  back.set(turns.turn, floor_div(depth.var, turns.period));
  Decoded decoded{result.decoding};
  for (const Start& start : result.starts) {
    Reader reader(turns);
    reader.read(start.weight);
    const Element& first = reader.items.at(start.item).element;
    decoded.sources.push_back({first.value, back(first.at)});
  }
  return decoded;
}

}  // namespace tilewright::passes
