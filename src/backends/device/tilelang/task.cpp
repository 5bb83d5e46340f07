#include "backends/device/tilelang/task.h"

#include <filesystem>
#include <utility>

#include "ir/access.h"
#include "passes/ranges.h"

namespace tilewright::tilelang {

using namespace ir;

TaskWriter::TaskWriter(const Module& module, const Op& launch, int number, bool may_skip)
    : module_(module),
      launch_(launch),
      placement_(launch, device_of(module.target)),
      syntax_(device_of(module.target).has_threads ? Syntax::TileLang : Syntax::TileLangAscend),
      number_(number),
      may_skip_(may_skip) {}

const std::string& TaskWriter::name(const Value& array) {
  const device::Allocation* allocation = placement_.find(array);
  return names_.of(allocation != nullptr ? allocation->owner : array);
}

bool TaskWriter::is_int64(const Atom& atom) const {
  if (atom.array) return atom.array->dtype == DType::Int64;
  return !module_.ranges.fits(from_term({std::make_shared<Atom>(atom), 1})) &&
         (syntax_ == Syntax::TileLang || !free_.contains(atom.id));
}

bool TaskWriter::has_int64(const Index& x) const {
  bool found = false;
  const auto note = [&](const Atom& atom) { found = found || is_int64(atom); };
  for_each_symbol(x, note);
  for_each_lookup(x, note);
  return found;
}

std::string TaskWriter::spell(const Index& x, bool wide) {
  return format(module_.ranges(fixed_(x)), syntax_, [&](const Atom& atom) {
    if (!atom.array) {
      return wide && !is_int64(atom) ? text("T.cast(", names_.of(atom), ", \"int64\")") : names_.of(atom);
    }
    std::string read = item(looked_up(atom));
    if (atom.array->dtype == DType::Int64 || (atom.array->dtype == DType::Int32 && !wide)) return read;
    return text("T.cast(", read, ", ", type_name(wide ? DType::Int64 : DType::Int32), ")");
  });
}

// TileLang-Ascend cannot mix the two widths in a slice or a comparison.
std::string TaskWriter::index(const Index& x) {
  const bool narrows = syntax_ == Syntax::TileLangAscend && has_int64(x);
  return narrows ? text("T.cast(", spell(x, true), ", \"int32\")") : spell(x, false);
}

std::string TaskWriter::number(const Index& x, bool narrow) {
  if (const auto constant = module_.ranges(fixed_(x)).constant())
    return literal(from_integer(narrow ? DType::Int32 : DType::Int64, *constant));
  // Of a sum that fits, only the terms that need it are worked out in 64 bits.
  for (const Term& term : terms(x)) {
    const Index part = from_term({term.atom, 1});
    if (!narrow || part == x || !module_.ranges.fits(part) || module_.ranges.fits_throughout(part)) continue;
    const Index rest = x - from_term(term);
    if (module_.ranges.fits(x) && module_.ranges.fits_throughout(rest) && term.factor == 1)
      return text(number(part, true), " + (", number(rest, true), ")");
  }
  const bool is_wide = !module_.ranges.fits_throughout(x) || has_int64(x);
  const std::string own = spell(x, is_wide);
  return is_wide != narrow ? own
                           : text("T.cast(", own, ", ", type_name(narrow ? DType::Int32 : DType::Int64), ")");
}

std::string TaskWriter::condition(const Index& x) {
  const Index known = module_.ranges(fixed_(x));
  bool is_wide = has_int64(known);
  positive(known, [&](const Index& side) {
    is_wide = is_wide || !module_.ranges.fits_throughout(side);
    return "";
  });
  return positive(known, [&](const Index& side) { return spell(side, is_wide); });
}

TaskWriter::Conditions TaskWriter::presences(const std::vector<Index>& at) {
  Conditions all;
  for (const Index& guard : guards(Element{nullptr, at})) all.push_back(spell(guard, false) + " >= 0");
  return all;
}

Code TaskWriter::load(const Element& element) {
  return only_where(read_conditions(element), {item(element)}, from_integer(element.value->dtype, 0),
                    syntax_);
}

Code TaskWriter::value(const Expr& expr, Latitude latitude) {
  const std::vector<std::optional<Interval>> ranges = passes::ranges_of(expr);
  const std::vector<int> uses = expr.use_counts();
  std::vector<Code> codes;
  std::vector<int> expansions;  // of each node: how many it has, if the shared ones are written out
  expansions.reserve(expr.nodes.size());
  for (const Node& node : expr.nodes) {
    const Scalar zero = from_integer(node.dtype, 0);
    Code code = std::visit(
        Match{[&](const Scalar& x) { return Code{constant(x), Code::Binds::Sign}; },
              [&](const Iota& x) {
                const std::string own = number(x.index, node.dtype == DType::Int32);
                const bool is_plain =
                    module_.ranges(fixed_(x.index)).constant() && node.dtype == DType::Int32;
                return only_where(read_conditions(x),
                                  is_plain ? Code{"T.int32(" + own + ")"} : Code{own, Code::Binds::Sum}, zero,
                                  syntax_);
              },
              [&](const Element& x) { return load(x); },
              [&](const Apply&) {
                return applied(expr, node, codes, latitude, ranges[codes.size()].has_value(), syntax_);
              }},
        node.what);
    // Python's parser has a limit to nesting, and so has a reader.
    constexpr size_t kLongest = 70;
    const bool is_shared = uses[codes.size()] > 1 &&
                           (std::holds_alternative<Apply>(node.what) || code.binds == Code::Binds::Choice);
    // TileLang's simplifier writes out integer variables wherever they are used, which in a hash takes
    // exponential time. It leaves alone one that can be assigned to.
    constexpr int kLargestExpansion = 200;
    int expansion = 1;
    if (const auto* apply = std::get_if<Apply>(&node.what); apply != nullptr && is_integer(node.dtype)) {
      for (const int operand : apply->used()) expansion += expansions[operand];
    }
    if (is_shared && expansion > kLargestExpansion) {
      const std::string part = names_.fresh("part");
      assignable(part, code.text, node.dtype);
      code = {part};
      expansion = 1;
    } else if (is_shared || (&node != &expr.nodes.back() && code.text.size() > kLongest)) {
      const std::string part = names_.fresh("part");
      out_.line(part, " = ", code.text);
      code = {part};
    }
    expansions.push_back(expansion);
    codes.push_back(std::move(code));
  }
  const bool is_constant = std::holds_alternative<Scalar>(expr.nodes.back().what);
  return expr.dtype() == DType::Bool && !is_constant ? alone(codes.back(), syntax_) : codes.back();
}

void TaskWriter::copy_all(const std::vector<Value>& from, const std::vector<Value>& to) {
  for (size_t i = 0; i < to.size(); ++i) {
    if (name(from[i]) != name(to[i])) copy(from[i], to[i]);
  }
}

void TaskWriter::region(const Region& body, const std::vector<Value>& yield_to) {
  const Names::Scope scope(names_);
  for (std::span<const Op> rest = body.ops; !rest.empty();) rest = rest.subspan(write_some(rest));
  copy_all(body.yields, yield_to);
}

void TaskWriter::loop(const Op& op) {
  const Region& body = op.regions[0];
  copy_all(op.inputs, body.parameters);
  before_loop();
  const Names::Scope scope(names_);
  const std::string count =
      op.axes.empty() ? "" : number(op.axes[0].extent, module_.ranges.fits(op.axes[0].var));
  const auto iteration = [&] {
    region(body, body.parameters);
    end_iteration(op);
  };
  ++loops_;
  const Op* outer = std::exchange(innermost_, &op);
  if (op.axes.empty()) {
    block(text("for ", names_.fresh("iteration"), " in T.serial(", std::numeric_limits<int32_t>::max(), ")"),
          iteration);
  } else {
    counted_loop(op, count, iteration);
  }
  innermost_ = outer;
  --loops_;
  after_loop(op);
  copy_all(body.parameters, op.results);
}

void TaskWriter::operation(const Op& op) {
  if (!concerns(op)) return;
  if (op.is_primitive() && !op.location.file.empty() &&
      std::exchange(last_location_, op.location) != op.location)
    out_.comment(text(std::filesystem::path(op.location.file).filename().string(), ":", op.location.line));
  if (op.is_primitive()) {
    const Names::Scope scope(names_);
    for (const Axis& axis : op.axes) {
      if (capacity(axis) == 1) set(axis.var, 0);
    }
    primitive(op);
  } else if (const auto* let = op.as<Let>()) {
    if (module_.ranges(let->symbol).constant()) return;
    const bool narrow = module_.ranges.fits(let->symbol);
    const std::string own = number(let->value, narrow);
    // TileLang would rename a variable that is only given another name.
    const bool is_renamed = as_symbol(module_.ranges(let->value)) != nullptr;
    // It would also take a name that the copy warps need for work of theirs, and signal each copy later.
    const bool is_for_copies = placement_.has_copy_warps && placement_.pipelines.contains(innermost_) &&
                               !has_int64(let->value) && !has_lookup(let->value);
    if (narrow && (is_renamed || is_for_copies)) return set(let->symbol, fixed_(let->value));
    hold(name(let->symbol), own, narrow ? DType::Int32 : DType::Int64);
  } else if (const auto* check = op.as<Check>()) {
    if (const std::string fails = condition(check->at_most_zero); fails != "False") {
      leave_if(fails, [&] {
        std::vector<std::string> values;
        values.reserve(check->values.size());
        for (const Index& x : check->values) values.push_back(number(x, false));
        report(check->failure, values);
      });
    }
  } else if (const auto* branch = op.as<If>()) {
    const auto coincide = [&](const Value& a, const Value& b) { return name(a) == name(b); };
    const auto side = [&](int which) -> Body {
      return [&, which] { region(op.regions[which], op.results); };
    };
    const bool has_else =
        !op.regions[1].ops.empty() || !std::ranges::equal(op.regions[1].yields, op.results, coincide);
    choose(branch_condition(branch->condition), side(0), has_else ? side(1) : nullptr);
  } else if (const auto* exit = op.as<Break>()) {
    block("if " + condition(exit->condition), [&] { out_.line("T.loop_break()"); });
  } else if (op.is<Loop>()) {
    loop(op);
  } else if (op.is<Join>()) {
    meet(op);
  }
}

// A task goes on after a bad index, with 0 in its place, but must then leave the caller's tensors alone.
bool TaskWriter::needs_good_indices(const Op& op) const {
  if (!op.is<Store>() || !contains(module_.function.arguments, destination(op).value)) return false;
  bool validates = false;
  walk(launch_.regions[0], [&](const Op& each) { validates = validates || each.is<Validate>(); });
  return validates;
}

void TaskWriter::find_parameters() {
  std::set<int> defined;
  const auto note = [&](const Index& x) {
    for_each_symbol(module_.ranges(x), [&](const Atom& symbol) {
      if (!defined.contains(symbol.id))
        free_.try_emplace(symbol.id, from_term({std::make_shared<Atom>(symbol), 1}));
    });
  };
  const auto visit = [&](const Op& op) {
    notes_bad_indices_ = notes_bad_indices_ || needs_good_indices(op);
    for (const Axis& axis : op.axes) defined.insert(symbol_id(axis.var));
    if (const auto* let = op.as<Let>()) defined.insert(symbol_id(let->symbol));
    if (const auto* check = op.as<Check>())
      stage_.can_fail |= bounds(module_.ranges(check->at_most_zero)).high > 0;
    stage_.can_fail |= op.is<Validate>();
    if (!op.is<Launch>()) return for_each_index(op, note);
    for (const Axis& axis : op.axes) note(axis.extent);
  };
  visit(launch_);
  walk(launch_.regions[0], visit);
  Effects effects = effects_of(launch_);
  effects.reads.merge(effects.writes);
  for (const Value& array : effects.reads) {
    if (placement_.find(array) == nullptr)
      (module_.floats.contains(array) ? stage_.floats : buffers_).push_back(array);
  }
  for (const Value& buffer : buffers_) {  // there the program works out addresses itself
    for (int d = 1; d < buffer->rank() && syntax_ == Syntax::TileLangAscend; ++d) note(buffer->shape[d]);
  }
}

void TaskWriter::place_in_grid(const std::string& task, const std::vector<std::string>& extents) {
  for (size_t a = 0; a < extents.size() && extents.size() > 1; ++a) {
    std::vector<std::string> inner(extents.begin() + static_cast<ptrdiff_t>(a) + 1, extents.end());
    std::erase(inner, "1");
    const std::string place = inner.empty() ? task : text("T.truncdiv(", task, ", ", join(inner, " * "), ")");
    if (extents[a] == "1") {
      set(launch_.axes[a].var, 0);
    } else {
      hold(name(launch_.axes[a].var), a == 0 ? place : text("T.truncmod(", place, ", ", extents[a], ")"),
           DType::Int32);
    }
  }
}

Stage TaskWriter::write() {
  find_parameters();
  for (const Value& buffer : buffers_) name(buffer);
  for (const Value& x : stage_.floats) name(x);
  for (const auto& [id, symbol] : free_) name(symbol);
  for (const Value& buffer : buffers_) {
    for (const Index& size : buffer->shape) {
      if (as_symbol(size) != nullptr) name(size);
    }
  }

  std::vector<std::string> extents;
  for (const Axis& axis : launch_.axes) {
    const std::string extent =
        module_.ranges.fits_throughout(axis.extent) ? index(axis.extent) : number(axis.extent, true);
    extents.push_back(extent.find(' ') == std::string::npos ? extent : "(" + extent + ")");
  }
  const std::string task = launch_.axes.size() == 1 ? name(launch_.axes[0].var) : names_.fresh("task");
  kernel(extents.empty() ? "1" : join(extents, " * "), task, [&] {
    // A launch that fails does not skip itself, since its tasks could not agree on when.
    if (may_skip_) leave_if("status[1] != 0 and status[1] != launch", [] {});
    place_in_grid(task, extents);
    region(launch_.regions[0]);
  });

  Python sizes(1);
  std::vector<std::string> parameters = tensors(sizes);
  const bool has_64_bits = syntax_ == Syntax::TileLang;  // in the arguments of a kernel
  for (const auto& [id, symbol] : free_) {
    stage_.integers.push_back(symbol);
    parameters.push_back(
        text(name(symbol), has_64_bits && !module_.ranges.fits(symbol) ? ": T.int64" : ": T.int32"));
  }
  for (const Value& x : stage_.floats)
    parameters.push_back(name(x) + (has_64_bits ? ": T.float64" : ": T.float32"));
  if (stage_.can_fail || may_skip_) {
    stage_.takes_status = true;
    extra_parameters_.emplace_back("status: T.Tensor((_STATUS,), _STATUS_TYPE)");
    extra_parameters_.emplace_back("launch: T.int32");
  }

  Python program;
  program.line(placement_.has_copy_warps ? "@_compiled_with_copy_warps" : "@_compiled");
  program.block(text("def _stage", number_, "()"), [&] {
    program.append(sizes);
    if (!sizes.source().empty()) program.line();
    program.line("@T.prim_func");
    program.line("def program(");
    for (const std::string& parameter : parameters) program.line("    ", parameter, ",");
    for (const std::string& parameter : extra_parameters_) program.line("    ", parameter, ",");
    program.line("):");
    program.append(out_);
    program.line();
    program.line("return program");
  });
  stage_.source = program.source();
  return std::move(stage_);
}

}  // namespace tilewright::tilelang
