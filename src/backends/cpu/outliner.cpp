#include "backends/cpu/outliner.h"

#include "support/interrupt.h"

namespace tilewright::cpu {
namespace {

using namespace ir;

template <class Visit>
void for_each_definition(const Op& op, const Visit& visit) {
  for (const Axis& axis : op.axes) visit(axis.var);
  if (const auto* let = op.as<Let>()) visit(let->symbol);
  for (const Value& result : op.results) visit(result);
  for (const Region& region : op.regions) {
    for (const Value& parameter : region.parameters) visit(parameter);
    for (const Op& inner : region.ops) for_each_definition(inner, visit);
  }
}

// Estimated seconds to compile `op`, without the launches within it, which are other pieces.
double effort(const Op& op) {
  double seconds = op.form != nullptr ? 0.15 : op.is_primitive() ? 0.03 : 0;
  for (const Region& region : op.regions) {
    for (const Op& inner : region.ops) seconds += inner.is<Launch>() ? 0 : effort(inner);
  }
  return seconds;
}

struct Signature {
  const char* type;
  const char* result;
  const char* parameters;  // after the closure
};

Signature signature_of(const Outline& what) {
  if (what.kind == Outline::Kind::Wait) return {"tl::Tasks", "tl::Range", "tl::index task"};
  if (what.kind == Outline::Kind::Layer)
    return {"tl::Layer", "bool", "tl::Runtime* runtime, tl::Graph& graph, tl::Frame* layer_frame"};
  return {"tl::Task", "bool", "tl::Runtime* runtime, tl::index task, char* scratch"};
}

// A hint for the piece's name: its kind, or else the last buffer that it writes.
std::string purpose(const Outline& what) {
  if (what.kind == Outline::Kind::Wait) return "after";
  if (what.kind == Outline::Kind::Layer) return "layer";
  const Op& first = *what.ops[0];
  if (first.is<Loop>() || (first.is<Launch>() && first.as<Launch>()->nests)) return "loop";
  if (first.is<If>()) return "branch";
  std::string name;
  const auto note = [&](const Op& op) {
    if (op.is<Store>()) name = op.as<Store>()->target.value->name;
  };
  note(first);
  for (const Region& region : first.regions) walk(region, note);
  return name.empty() ? "tasks" : name;
}

}  // namespace

std::string Closure::arguments(Source& caller) const {
  std::string all = caller.piece(piece);
  for (const Element& pointer : pointers) all += ", " + caller.pointer(pointer);
  for (const Index& symbol : symbols) all += ", " + caller.index(symbol);
  for (const Source::Import& each : imports)
    all += ", " + (each.piece >= 0        ? caller.piece(each.piece)
                   : each.hint == "stage" ? caller.stage(each.number)
                                          : caller.number(each.number, each.hint));
  return all;
}

Outliner::Outliner(const Function& function, Module& module) : module_(module) {
  const auto note = Match{[&](const Index& symbol) { symbols_[symbol_id(symbol)] = symbol; },
                          [&](const Value& array) { arrays_[array->id] = array; }};
  std::ranges::for_each(function.integers, note);
  std::ranges::for_each(function.arguments, note);
  if (function.workers) note(*function.workers);
  for (const Op& op : function.body.ops) for_each_definition(op, note);
}

Source Outliner::write(const Outline& what, bool anonymous) {
  std::set<int> own;
  for (const Op* op : what.ops)
    for_each_definition(*op, Match{[&](const Index& symbol) { own.insert(symbol_id(symbol)); },
                                   [&](const Value& array) { own.insert(array->id); }});
  Source source(module_);
  source.names.anonymous = anonymous;
  source.names.is_outer = [this, own = std::move(own)](int id) {
    return !own.contains(id) && (symbols_.contains(id) || arrays_.contains(id));
  };
  for (const Op* op : what.ops) source.fixed.add(*op);
  what.body(source);
  return source;
}

Listing Outliner::define(const std::string& name, const Outline& what, Source source) const {
  Listing listing;
  if (!source.names.anonymous && what.kind == Outline::Kind::Task && !what.ops[0]->label.empty())
    append(listing, comment(what.ops[0]->label));
  const Signature signature = signature_of(what);
  append(listing,
         text("static ", signature.result, " ", name, "(const void* closure, ", signature.parameters, ") {"));
  int position = 0;
  const auto take = [&](const std::string& variable, const std::string& type) {
    append(listing, text("  const auto ", variable, " = tl::take<", type, ">(closure, ", position++, ");"));
  };
  Values written;
  for (const Op* op : what.ops) written.merge(effects_of(*op).writes);
  for (const int id : source.names.outer) {
    if (const auto array = arrays_.find(id); array != arrays_.end()) {
      take(source.names.of(array->second),
           text(written.contains(array->second) ? "" : "const ", type_name(array->second->dtype), "*"));
    }
  }
  for (const int id : source.names.outer) {
    if (const auto symbol = symbols_.find(id); symbol != symbols_.end())
      take(source.index(symbol->second), "tl::index");
  }
  for (const Source::Import& each : source.imports)
    take(each.name, each.piece >= 0 ? module_.pieces[each.piece].type : "tl::index");
  append(listing, std::move(source).take());
  append(listing, "}");
  return listing;
}

const Closure& Outliner::outline(const void* place, const Outline& what) {
  if (const auto known = closures_.find(place); known != closures_.end()) return known->second;
  check_interrupt();
  Source source = write(what, true);
  Closure closure{.imports = source.imports};
  for (const int id : source.names.outer) {
    const auto array = arrays_.find(id);
    if (array == arrays_.end()) {
      closure.symbols.push_back(symbols_.at(id));
      continue;
    }
    const std::span<const Index> fixed = source.fixed.of(array->second);
    Element& pointer = closure.pointers.emplace_back(Element{array->second, {fixed.begin(), fixed.end()}});
    pointer.at.resize(array->second->rank());
  }
  closure.piece = module_.add(define("piece", what, std::move(source)).text, [&] {
    const std::string name = module_.new_name(purpose(what));
    return Piece{.name = name,
                 .type = signature_of(what).type,
                 .definition = define(name, what, write(what, false)),
                 .effort = what.kind == Outline::Kind::Task ? effort(*what.ops[0]) : 0,
                 .optimised = what.kind != Outline::Kind::Layer};
  });
  return closures_[place] = std::move(closure);
}

}  // namespace tilewright::cpu
