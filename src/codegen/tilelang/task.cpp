#include "codegen/tilelang/task.h"

#include <filesystem>
#include <utility>

#include "ir/access.h"

namespace tilewright::tilelang {

using namespace ir;

TaskWriter::TaskWriter(const Module& module, const Op& launch, int number, bool may_skip)
    : module_(module),
      launch_(launch),
      placement_(launch, *module.target.device),
      number_(number),
      may_skip_(may_skip) {}

const std::string& TaskWriter::name(const Value& array) {
  const passes::Home* home = placement_.find(array);
  return names_.of(home != nullptr ? home->owner : array);
}

std::string TaskWriter::spell(const Index& x, bool wide) {
  return format(module_.ranges(fixed_(x)), Syntax::TileLang, [&](const Atom& atom) {
    if (!atom.array) {
      const bool is_wide = !module_.ranges.fits(from_term({std::make_shared<Atom>(atom), 1}));
      return wide && !is_wide ? text("T.cast(", names_.of(atom), ", \"int64\")") : names_.of(atom);
    }
    const std::string read = item(looked_up(atom));
    if (atom.array->dtype == DType::Int64 || (atom.array->dtype == DType::Int32 && !wide)) return read;
    return text("T.cast(", read, ", ", type_name(wide ? DType::Int64 : DType::Int32), ")");
  });
}

std::string TaskWriter::index(const Index& x) { return spell(x, false); }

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
  bool is_wide = !module_.ranges.fits_throughout(x);
  for_each_lookup(x, [&](const Atom& atom) { is_wide = is_wide || atom.array->dtype == DType::Int64; });
  const std::string own = spell(x, is_wide);
  return is_wide != narrow ? own
                           : text("T.cast(", own, ", ", type_name(narrow ? DType::Int32 : DType::Int64), ")");
}

std::string TaskWriter::condition(const Index& x) {
  return positive(module_.ranges(fixed_(x)),
                  [&](const Index& side) { return spell(side, !module_.ranges.fits_throughout(side)); });
}

std::string TaskWriter::item(const Element& element) {
  if (placement_.find(element.value) != nullptr) return tile_item(element);
  if (module_.floats.contains(element.value)) return name(element.value);
  const std::string at = join(element.at, ", ", [&](const Index& x) { return index(x); });
  return text(name(element.value), "[", at.empty() ? "0" : at, "]");
}

TaskWriter::Conditions TaskWriter::presences(const std::vector<Index>& at) {
  Conditions all;
  for (const Index& guard : guards(Element{nullptr, at})) all.push_back(index(guard) + " >= 0");
  return all;
}

Code TaskWriter::value(const Expr& expr, bool relaxed) {
  const std::vector<int> uses = expr.use_counts();
  std::vector<Code> codes;
  for (const Node& node : expr.nodes) {
    const Scalar zero = from_integer(node.dtype, 0);
    Code code =
        std::visit(Match{[&](const Scalar& x) { return Code{literal(x), Code::Binds::Sign}; },
                         [&](const Iota& x) {
                           const std::string own = number(x.index, node.dtype == DType::Int32);
                           const bool is_plain =
                               module_.ranges(fixed_(x.index)).constant() && node.dtype == DType::Int32;
                           return only_where(
                               presences({x.index}),
                               is_plain ? Code{"T.int32(" + own + ")"} : Code{own, Code::Binds::Sum}, zero);
                         },
                         [&](const Element& x) { return only_where(read_conditions(x), {item(x)}, zero); },
                         [&](const Apply&) { return applied(expr, node, codes, relaxed); }},
                   node.what);
    // Python's parser has a limit to nesting, and so has a reader.
    constexpr size_t kLongest = 70;
    const bool is_shared = uses[codes.size()] > 1 &&
                           (std::holds_alternative<Apply>(node.what) || code.binds == Code::Binds::Choice);
    if (is_shared || (&node != &expr.nodes.back() && code.text.size() > kLongest)) {
      const std::string part = names_.fresh("part");
      out_.line(part, " = ", code.text);
      code = {part};
    }
    codes.push_back(std::move(code));
  }
  return codes.back();
}

void TaskWriter::copy_all(const std::vector<Value>& from, const std::vector<Value>& to) {
  for (size_t i = 0; i < to.size(); ++i) {
    if (name(from[i]) != name(to[i])) copy(from[i], to[i]);
  }
}

void TaskWriter::region(const Region& body, const std::vector<Value>& yield_to) {
  const Names::Scope scope(names_);
  for (const Op& op : body.ops) operation(op);
  copy_all(body.yields, yield_to);
}

void TaskWriter::loop(const Op& op) {
  const Region& body = op.regions[0];
  copy_all(op.inputs, body.parameters);
  const Names::Scope scope(names_);
  std::string head =
      text("for ", names_.fresh("turn"), " in T.serial(", std::numeric_limits<int32_t>::max(), ")");
  if (!op.axes.empty()) {
    const Axis& axis = op.axes[0];
    const std::string count = number(axis.extent, module_.ranges.fits(axis.var));
    const auto stages = placement_.pipelines.find(&op);
    head = text("for ", name(axis.var), " in ",
                stages == placement_.pipelines.end()
                    ? text("T.serial(", count, ")")
                    : text("T.Pipelined(", count, ", num_stages=", stages->second, ")"));
  }
  ++loops_;
  is_pipelined_ = placement_.pipelines.contains(&op);
  block(head, [&] { region(body, body.parameters); });
  is_pipelined_ = false;
  --loops_;
  copy_all(body.parameters, op.results);
}

void TaskWriter::operation(const Op& op) {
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
    if (narrow && as_symbol(module_.ranges(let->value)) != nullptr)
      return set(let->symbol, fixed_(let->value));
    hold(name(let->symbol), own, narrow ? DType::Int32 : DType::Int64);
  } else if (const auto* check = op.as<Check>()) {
    if (const std::string fails = condition(check->at_most_zero); fails != "False") {
      leave_if(fails, [&] {
        std::vector<std::string> values;
        for (const Index& x : check->values) values.push_back(number(x, false));
        report(check->failure, values);
      });
    }
  } else if (const auto* branch = op.as<If>()) {
    block("if " + condition(branch->condition), [&] { region(op.regions[0], op.results); });
    const auto coincide = [&](const Value& a, const Value& b) { return name(a) == name(b); };
    if (!op.regions[1].ops.empty() || !std::ranges::equal(op.regions[1].yields, op.results, coincide))
      block("else", [&] { region(op.regions[1], op.results); });
  } else if (const auto* exit = op.as<Break>()) {
    block("if " + condition(exit->condition), [&] { out_.line("T.loop_break()"); });
  } else if (op.is<Loop>()) {
    loop(op);
  } else if (op.is<Join>()) {
    meet(op);
  }
}

void TaskWriter::find_parameters() {
  std::set<int> defined;
  const auto visit = [&](const Op& op) {
    for (const Axis& axis : op.axes) defined.insert(symbol_id(axis.var));
    if (const auto* let = op.as<Let>()) defined.insert(symbol_id(let->symbol));
    if (const auto* check = op.as<Check>())
      stage_.can_fail |= bounds(module_.ranges(check->at_most_zero)).high > 0;
    stage_.can_fail |= op.is<Validate>();
    const auto note = [&](const Index& x) {
      for_each_symbol(module_.ranges(x), [&](const Atom& symbol) {
        if (!defined.contains(symbol.id))
          free_.try_emplace(symbol.id, from_term({std::make_shared<Atom>(symbol), 1}));
      });
    };
    if (!op.is<Launch>()) return for_each_index(op, note);
    for (const Axis& axis : op.axes) note(axis.extent);
  };
  visit(launch_);
  walk(launch_.regions[0], visit);
  Effects effects = effects_of(launch_);
  effects.reads.merge(effects.writes);
  for (const Value& array : effects.reads) {
    if (placement_.find(array) == nullptr)
      (module_.floats.contains(array) ? stage_.floats : stage_.buffers).push_back(array);
  }
}

// TileLang reads a dynamic size off the first tensor that has it.
std::string TaskWriter::declaration(const Value& buffer, Python& sizes) {
  std::vector<std::string> shape;
  for (const Index& size : buffer->shape) {
    const Index known = module_.ranges(size);
    const bool is_named = as_symbol(known) != nullptr && module_.ranges.fits(known);
    shape.push_back(known.constant() ? text(known)
                    : is_named       ? name(known)
                                     : names_.fresh(name(buffer) + "_size"));
    const std::string line = text(shape.back(), " = T.", symbolic(), "(", quoted(shape.back()), ")");
    if (!known.constant() && sizes.source().find(" " + line) == std::string::npos) sizes.line(line);
    if (is_named) free_.erase(symbol_id(known));
  }
  if (shape.empty()) shape = {"1"};
  return text(name(buffer), ": T.Tensor(", tuple(shape), ", ", type_name(buffer->dtype), ")");
}

Stage TaskWriter::write() {
  find_parameters();
  Python sizes(1);
  std::vector<std::string> parameters;
  for (const Value& buffer : stage_.buffers) name(buffer);
  for (const Value& buffer : stage_.buffers) parameters.push_back(declaration(buffer, sizes));
  for (const auto& [id, symbol] : free_) {
    stage_.integers.push_back(symbol);
    parameters.push_back(text(name(symbol), module_.ranges.fits(symbol) ? ": T.int32" : ": T.int64"));
  }
  const bool has_doubles = contains(module_.target.device->stored, DType::Float64);
  for (const Value& x : stage_.floats)
    parameters.push_back(name(x) + (has_doubles ? ": T.float64" : ": T.float32"));
  if (stage_.can_fail || may_skip_) {
    stage_.extras.emplace_back("status");
    parameters.emplace_back("status: T.Tensor((_STATUS,), \"int64\")");
  }

  std::vector<std::string> extents;
  for (const Axis& axis : launch_.axes) {
    const std::string extent =
        module_.ranges.fits_throughout(axis.extent) ? index(axis.extent) : number(axis.extent, true);
    extents.push_back(extent.find(' ') == std::string::npos || launch_.axes.size() == 1 ? extent
                                                                                        : "(" + extent + ")");
  }
  const std::string task = launch_.axes.size() == 1 ? name(launch_.axes[0].var) : names_.fresh("task");
  kernel(extents.empty() ? "1" : join(extents, " * "), task, [&] {
    // A launch that fails does not skip itself, since its tasks could not agree on when.
    if (may_skip_) leave_if(text("status[1] != 0 and status[1] != ", number_), [] {});
    for (size_t a = 0; a < extents.size() && extents.size() > 1; ++a) {
      std::string place = task;
      for (size_t inner = extents.size() - 1; inner > a; --inner) place += " // " + extents[inner];
      if (extents[a] == "1") {
        set(launch_.axes[a].var, 0);
      } else {
        hold(name(launch_.axes[a].var), a == 0 ? place : text(place, " % ", extents[a]), DType::Int32);
      }
    }
    region(launch_.regions[0]);
  });

  Python program;
  program.line("@_compiled");
  program.block(text("def _stage", number_, "()"), [&] {
    program.append(sizes);
    if (!sizes.source().empty()) program.line();
    program.line("@T.prim_func");
    program.line("def kernel(");
    for (const std::string& parameter : parameters) program.line("    ", parameter, ",");
    for (const std::string& parameter : extra_parameters_) program.line("    ", parameter, ",");
    program.line("):");
    program.append(out_);
    program.line();
    program.line("return kernel");
  });
  stage_.source = program.source();
  return std::move(stage_);
}

}  // namespace tilewright::tilelang
