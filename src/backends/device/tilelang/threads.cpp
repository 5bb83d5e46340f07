// Tile operations for a block of threads. Each runs over the whole padded tile: reads of memory, writes to it
// and reductions see to it that what lies past the valid extent does no harm.
#include "backends/device/boxes.h"
#include "backends/device/tilelang/points.h"
#include "ir/access.h"
#include "passes/loops/independent_axis.h"

namespace tilewright::tilelang {
namespace {

using namespace ir;

class ThreadWriter : public PointWriter {
 public:
  using PointWriter::PointWriter;

 private:
  // The copy is asynchronous if each thread can take at least four bytes. It then works out an address even
  // where it fills in zeros, so what it looks up must exist.
  void fetch(const Op& op) {
    constexpr int64_t kRun = 64;
    const Element& source = *op.operands[0].as_element();
    Substitution within;
    for (size_t i = 0; i < nest_.axes.size(); ++i) {
      const Axis& axis = op.axes[nest_.axes[i]];
      // The tiler's own variable is known to be within its extent, so a minimum with that would be dropped.
      const Index padded =
          make_symbol(symbol_id(axis.var), as_symbol(axis.var)->name, {0, nest_.sizes[i] - 1});
      if (axis.extent != nest_.sizes[i]) within.set(axis.var, min(padded, axis.extent - 1));
    }
    Substitution safe;
    std::string end = ", **_AHEAD)";
    safe.on_lookup = [&](const Atom& atom) {
      if (!guards(looked_up(atom)).empty()) end = ")";  // where it looks may itself be absent
      return lookup({atom.array, within(atom.operands)}, atom.bounds, atom.optional);
    };
    const Element reached{source.value, safe(source.at)};
    const auto copy = [&] {
      Conditions all = valid([&](const Axis& axis) { return op.operands[0].depends_on(axis.var); });
      std::ranges::move(presences(reached.at), std::back_inserter(all));
      const Code code = only_where(all, {item(reached)}, from_integer(source.value->dtype, 0));
      out_.line(item(destination(op)), " = ", code.text);
    };
    const std::string rows = name(op.axes[nest_.axes[0]].var);
    const std::string columns = name(op.axes[nest_.axes[1]].var);
    const int64_t width = nest_.sizes[1];
    if (width <= kRun)
      return block(text("for ", rows, ", ", columns, " in T.Parallel(", join(nest_.sizes), end), copy);
    // A thread keeps to the same few rows.
    const std::string run = names_.fresh("run");
    const std::string within_run = names_.fresh("column");
    block(text("for ", run, " in T.unroll(", width / kRun, ")"), [&] {
      block(text("for ", rows, ", ", within_run, " in T.Parallel(", nest_.sizes[0], ", ", kRun, end), [&] {
        out_.line(columns, " = ", kRun, " * ", run, " + ", within_run);
        copy();
      });
    });
  }

  // Works out once, and not at each point, the clamps that are the same for the whole tile.
  Op with_held_clamps(Op op) {
    for (Expr& operand : op.operands) {
      for (Node& node : operand.nodes) {
        auto* position = std::get_if<Iota>(&node.what);
        const Index whole = position != nullptr && node.dtype == DType::Int32 ? position->index : 0;
        for (const Term& term : terms(whole)) {
          const Index part = from_term(term);
          const auto moves = [&](const Axis& axis) { return depends_on(part, axis.var); };
          if (as_symbol(from_term({term.atom, 1})) != nullptr || has_lookup(part) ||
              !module_.ranges.fits(part) || std::ranges::any_of(op.axes, moves))
            continue;
          const Index held =
              make_symbol(module_.function.next_id + held_++, "margin", bounds(module_.ranges(part)));
          hold(name(held), number(part, true), DType::Int32);
          position->index = position->index - part + held;
        }
      }
    }
    return op;
  }

  void primitive(const Op& given) override {
    const Op op = with_held_clamps(given);
    op_ = &op;
    nest_ = placement_.nest(op);
    std::visit([&](const auto& kind) { emit(op, kind); }, op.kind);
    // The tensor cores see what a thread wrote only if it fences before the next barrier. TileLang does
    // after.
    const bool feeds = (op.is<Map>() || op.is<Concat>()) && !allocation(op.results[0]).depths.empty();
    if (feeds && !is_private(op.results[0]) && phase_ != Phase::Fetch && !is_by_engine(op))
      out_.line("T.fence_proxy_async()");
    op_ = nullptr;
    loaded_.clear();
  }

  // A product's operand is zero past its depth.
  void assign(const Op& op, Code code) {
    const auto needs_zeros = [&](const Axis& axis) {
      return contains(allocation(op.results[0]).depths, &axis - op.axes.data()) && !is_zero_past(op, axis);
    };
    code = only_where(valid(needs_zeros), code, from_integer(op.results[0]->dtype, 0));
    out_.line(item(destination(op)), " = ", code.text);
  }

  [[nodiscard]] bool is_zero_past(const Op& op, const Axis& axis) const {
    const Element* source = op.operands[0].as_element();
    return source != nullptr && placement_.find(source->value) == nullptr &&
           op.operands[0].depends_on(axis.var);
  }

  // Only the loop waits for the engine, and a task must not end while a copy is under way.
  [[nodiscard]] bool is_by_engine(const Op& op) const {
    return placement_.has_copy_warps && device::suits_copy_engine(op, placement_) &&
           (is_pipelined() || provably_at_most(1, placement_.pipelines.begin()->first->axes[0].extent));
  }

  void emit(const Op& op, const Map& /*unused*/) {
    const Value& result = op.results[0];
    const Expr& operand = op.operands[0];
    if (phase_ == Phase::Fetch) return fetch(op);
    if (const auto box = device::box_of(op, placement_)) {
      const auto slice = [&](const device::Side& side) {
        return index(side.origin) + (side.size == 0 ? "" : " : " + index(side.origin + side.size));
      };
      const Value& source = operand.as_element()->value;
      const bool by_engine = is_by_engine(op);
      if (by_engine) boxed_.insert(source);
      // With the copy warps the threads do not divide the tile, and TileLang would copy single items.
      const std::string by_threads =
          text(", disable_tma=True, coalesced_width=", 16 / item_size(source->dtype));
      return out_.line("T.copy(", name(source), "[", join(*box, ", ", slice), "], ", name(result),
                       placement_.has_copy_warps && !by_engine ? by_threads : "", ")");
    }
    if (const auto* constant = std::get_if<Scalar>(&operand.nodes.back().what);
        constant && !nest_.axes.empty() && allocation(result).depths.empty())
      return out_.line("T.fill(", name(result), ", ", literal(*constant), ")");
    load_apart();
    parallel([&] { assign(op, value(operand)); }, is_private(result));
  }

  void emit(const Op& op, const Concat& concat) {
    const Index& var = op.axes[concat.axis].var;
    parallel(
        [&] {
          for (size_t i = 0; i < op.operands.size(); ++i) {
            const auto piece = [&] { assign(op, value(op.operands[i])); };
            const std::string within = text(index(var), " < ", index(concat.cuts[i + 1]));
            if (op.operands.size() == 1) return piece();
            block(i == 0 ? "if " + within : i + 1 < op.operands.size() ? "elif " + within : "else", piece);
          }
        },
        is_private(op.results[0]));
  }

  // A bad index becomes absent or 0, so that the rest of the task does no harm. An empty axis has no item 0,
  // so there the task ends.
  void emit(const Op& op, const Validate& validate) {
    parallel(
        [&] {
          const std::string found = names_.fresh("found");
          const std::string is_bad = names_.fresh("is_bad");
          out_.line(found, " = ", value(op.operands[0]).text);
          const std::string size = number(
              validate.size, op.operands[0].dtype() == DType::Int32 && module_.ranges.fits(validate.size));
          out_.line(is_bad, " = ", found, " < ", validate.optional ? -1 : 0, " or ", found, " >= ", size);
          Conditions all = valid([](const Axis&) { return true; });
          all.push_back(is_bad);
          block("if " + join(all, " and "), [&] {
            report(validate.failure, {found, size});
            if (notes_bad_indices_) out_.line("T.atomic_max(", met_bad_index_, "[0], 1)");
          });
          out_.line(item(destination(op)), " = ",
                    literal(from_integer(op.results[0]->dtype, validate.optional ? -1 : 0)), " if ", is_bad,
                    " else ", found);
        },
        is_private(op.results[0]));
    if (notes_bad_indices_) wait();
    Index is_hopeless = 1 - validate.size;
    for (const Axis& axis : op.axes) is_hopeless = min(is_hopeless, axis.extent);
    if (!validate.optional && condition(is_hopeless) != "False") leave_if(condition(is_hopeless), [] {});
  }

  // BlockWriter orders the threads' accesses to shared memory. This orders those to global memory.
  void emit(const Op& op, const Store& store) {
    const Value& buffer = store.target.value;
    const bool is_global = placement_.find(buffer) == nullptr;
    const bool is_contested = is_global && touched_by_[buffer].size() > 1;
    if (is_contested) wait();
    scatter(op, 0);
    // A later iteration of the user's loop may write the same place from another thread.
    if (is_contested || (is_global && loops_ > 0 && !is_disjoint_by_turn(op))) return wait();
    owes_wait_ = owes_wait_ || (is_global && loops_ > 0);
  }

  // Whether each iteration of the innermost loop around a Store has a part of the target to itself.
  [[nodiscard]] bool is_disjoint_by_turn(const Op& store) const {
    const auto has_regions = [](const Op& op) { return !op.regions.empty(); };
    if (innermost_->axes.empty() || std::ranges::any_of(innermost_->regions[0].ops, has_regions))
      return false;
    const Index& turn = innermost_->axes[0].var;
    const passes::LoopFacts facts(*innermost_);
    return std::ranges::any_of(store.as<Store>()->target.at, [&](const Index& at) {
      const int64_t step = slope(at, turn).value_or(0).constant().value_or(0);
      const Index rest = at - step * turn;
      Index moving;
      for (const Term& term : terms(rest))
        moving = moving + (facts.is_invariant(from_term(term)) ? 0 : from_term(term));
      return bounds(moving).low >= 0 && bounds(moving).high < step;
    });
  }

  // Whether a Store does more with a product's sums than convert them. TileLang would store single items.
  [[nodiscard]] bool is_epilogue(const Op& store) const {
    const auto is_of_product = [&](const Element* x) {
      return placement_.along_rows.contains(x->value.get());
    };
    const Element& target = store.as<Store>()->target;
    return store.operands[0].nodes.size() > 2 && placement_.find(target.value) == nullptr &&
           !has_lookup(target) && nest_.axes.size() == 2 &&
           std::ranges::any_of(store.elements(), is_of_product);
  }

  // The points of a scatter take effect in order.
  void scatter(const Op& op, int first) {
    for (int a = first; a < length(op.axes); ++a) {
      const auto loop = std::ranges::find(nest_.axes, a);
      if (loop == nest_.axes.end() || !scatters_along(op, op.axes[a])) continue;
      nest_.sizes.erase(nest_.sizes.begin() + (loop - nest_.axes.begin()));
      nest_.axes.erase(loop);
      return block(
          text("for ", name(op.axes[a].var), " in T.unroll(", index(op.axes[a].extent), ", unroll_factor=4)"),
          [&] { scatter(op, a + 1); });
    }
    const Element& target = op.as<Store>()->target;
    const bool is_whole = is_private(target.value) && !nest_.axes.empty();
    load_apart();
    const std::string computed =
        is_epilogue(op) || is_narrow(target)
            ? in_registers("finished", target.value->dtype, [&] { return value(op.operands[0]); })
            : "";
    parallel(
        [&] {
          Conditions all = is_whole ? Conditions{} : valid([](const Axis&) { return true; });
          std::ranges::move(presences(target.at), std::back_inserter(all));
          if (needs_good_indices(op)) all.push_back(met_bad_index_ + "[0] == 0");
          const auto put = [&] {
            is_guarded_ = !is_whole;
            const Code code = computed.empty() ? value(op.operands[0]) : Code{computed};
            out_.line(item(target), " = ", code.text);
            is_guarded_ = false;
          };
          all.empty() ? put() : block("if " + join(all, " and "), put);
        },
        is_private(target.value));
  }

  void emit(const Op& op, const Reduce& reduce) {
    const Value& result = op.results[0];
    const Scalar nothing = identity(reduce.combine, result->dtype);
    if (nest_.serial >= 0) return reduce_serially(op, reduce.combine, nothing);
    if (!cooperates(op)) return parallel([&] { assign(op, value(op.operands[0])); }, is_private(result));

    const auto is_reduced = [](const Axis& axis) { return axis.role == Role::Reduced; };
    const bool meets_nan = is_float(result->dtype) && reduce.combine != Fn::Add && !op.relaxed;
    const Element* source = op.operands[0].as_element();
    const bool is_ready =
        source != nullptr && is_private(source->value) && allocation(source->value).shape == nest_.sizes;
    std::string items = is_ready ? name(source->value) : "";
    const std::string at = point();
    if (!is_ready || meets_nan || !valid(is_reduced).empty()) {
      items = names_.fresh("items");
      allocate(items, "fragment", nest_.sizes, result->dtype);
      load_apart();
      parallel([&] {
        const Code code = only_where(valid(is_reduced), value(op.operands[0]), nothing);
        out_.line(items, at, " = ", code.text);
      });
    }
    // A single item must be in every thread. TileLang has only one thread run a statement that reads both a
    // fragment and memory.
    const bool is_copied = allocation(result).shape.empty()
                               ? is_private(result)
                               : result->dtype == DType::Bool && !is_private(result);
    const std::string into = is_copied ? names_.fresh("reduced") : name(result);
    if (is_copied) allocate(into, "fragment", allocation(result).shape, result->dtype);
    const std::string rest = text(", ", into, ", dim=", is_reduced(op.axes[nest_.axes[0]]) ? 0 : 1);
    out_.line("T.reduce_",
              reduce.combine == Fn::Add       ? "sum"
              : reduce.combine == Fn::Maximum ? "max"
                                              : "min",
              "(", items, rest, ")");
    if (meets_nan) add_nan(items, rest);
    if (is_copied) copy_tile(into, result);
  }

  void add_nan(const std::string& items, const std::string& rest) {
    const std::string at = point();
    out_.comment("That passed over any NaN.");
    parallel([&] {
      out_.line(items, at, " = ", items, at, " if T.isnan(", items, at, ") else ",
                literal(from_integer(op_->results[0]->dtype, 0)));
    });
    out_.line("T.reduce_sum(", items, rest, ", clear=False)");
  }

  void reduce_serially(const Op& op, Fn combine, Scalar nothing) {
    out_.line("T.fill(", name(op.results[0]), ", ", literal(nothing), ")");
    ExprBuilder builder;
    const Expr next = builder.finish(
        builder.apply(combine, {builder.element(destination(op)), builder.splice(op.operands[0])}));
    const Axis& axis = op.axes[nest_.serial];
    block(text("for ", name(axis.var), " in T.serial(", index(axis.extent), ")"),
          [&] { parallel([&] { assign(op, value(next)); }); });
  }

  void emit(const Op& op, const Contract& /*unused*/) {
    const Value& result = op.results[0];
    std::string sums = name(result);
    if (!is_private(result))
      allocate(sums = names_.fresh("sums"), "fragment", allocation(result).shape, result->dtype);
    if (!op.inputs.empty() && name(op.inputs[0]) != sums)
      out_.line("T.copy(", name(op.inputs[0]), ", ", sums, ")");
    const Element* left = op.elements()[0];
    const Element* right = op.elements()[1];
    const auto is_deep = [&](const Element* operand) {
      const Index& last = operand->at[allocation(operand->value).dimensions[1]];
      return std::ranges::find(op.axes, last, &Axis::var)->role == Role::Reduced;
    };
    // A tile that two products share may be wider than this one needs.
    const int64_t columns = is_deep(right) ? allocation(left->value).items() / allocation(result).shape[0]
                                           : allocation(result).shape[1];
    const auto tile = [&](const Value& x, int64_t width) {
      const std::string part = width < allocation(x).shape[1] ? text(":, :", width) : ":, :";
      return slots_.contains(x) ? text(name(x), "[", slot_, ", ", part, "]")
             : part == ":, :"   ? name(x)
                                : text(name(x), "[", part, "]");
    };
    out_.line("T.gemm(", tile(left->value, allocation(left->value).shape[1]), ", ",
              tile(right->value, columns), ", ", sums, is_deep(left) ? "" : ", transpose_A=True",
              is_deep(right) ? ", transpose_B=True" : "", ", policy=T.GemmWarpPolicy.FullRow",
              op.inputs.empty() ? ", clear_accum=True" : "", ")");
    if (!is_private(result)) out_.line("T.copy(", sums, ", ", name(result), ")");
  }

  // The tiles that an ordered operation takes, and then how many items they have.
  std::string row(const Op& op) {
    const auto tile = [&](const Element* element) { return name(element->value); };
    return text(join(op.elements(), ", ", tile), ", ", index(op.axes[op.find(Role::Ordered)].extent));
  }

  void emit(const Op& op, const Scan& /*unused*/) {
    out_.line("_running_sums(", name(op.elements()[0]->value), ", ", name(op.results[0]), ")");
  }

  void emit(const Op& op, const Sort& sort) {
    out_.line("_sort(", name(op.results[0]), ", ", name(op.results[1]), ", ", row(op), ", ",
              sort.descending ? "True" : "False", ")");
  }

  void emit(const Op& op, const TopK& top) {
    for (const int i : {0, 1}) {
      if (name(op.inputs[i]) != name(op.results[i])) copy(op.inputs[i], op.results[i]);
    }
    out_.line(top.enough != 0 ? "_shortlist(" : "_keep_largest(", name(op.results[0]), ", ",
              name(op.results[1]), ", ",
              top.enough != 0 ? text(top.enough) : text(top.k, ", ", placement_.held_by(op)), ", ", row(op),
              ", ", placement_.threads, ")");
  }

  template <class Kind>
  void emit(const Op& op, const Kind& /*unused*/) {
    internal_error("a task holds a ", ir::name(op.kind));
  }

  int held_ = 0;  // symbols of this writer's own
};

}  // namespace

Stage write_for_threads(const Module& module, const Op& launch, int number, bool may_skip) {
  return ThreadWriter(module, launch, number, may_skip).write();
}

}  // namespace tilewright::tilelang
