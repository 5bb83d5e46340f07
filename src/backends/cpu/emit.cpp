// The shape of a generated file: its entry point, memory and control flow.
#include "backends/cpu/emit.h"

#include <set>
#include <utility>

#include "backends/cpu/instructions.h"
#include "backends/cpu/outliner.h"
#include "ir/chain.h"
#include "support/float_mode.h"

namespace tilewright::cpu {
namespace {

using namespace ir;

// A loop with more iterations than this polls for interrupts.
constexpr int64_t kFewIterations = 8;
// An entry point with fewer launches is not cut into layers.
constexpr size_t kManyLaunches = 32;
constexpr size_t kFewestLayers = 4;

// What all the functions of a module share.
struct Context {
  const Function& function;
  const Target& target;
  Outliner outliner;
  Values results;
  Values unread;  // the results that nothing here reads
};

// Writes one function.
class Emitter {
 public:
  Emitter(Context& context, Source& out) : context_(context), function_(context.function), out_(out) {}

  // The entry point only sets up launches. All heavy work is in pieces.
  void entry() {
    is_entry_ = true;
    parameters();
    Locals locals{function_.body, find_layers(function_.body)};
    statements(function_.body, locals);
    out_.line("return true;");
  }

 private:
  void parameters() {
    std::set<Value> written;
    bool counts_workers = false;
    walk(function_.body, [&](const Op& op) {
      if (const auto* store = op.as<Store>()) written.insert(store->target.value);
      if (const auto* let = op.as<Let>())
        counts_workers |= function_.workers && depends_on(let->value, *function_.workers);
    });
    int position = 0;
    for (const auto* buffers : {&function_.arguments, &function_.results}) {
      for (const Value& buffer : *buffers) {
        out_.line("auto* const ", out_.names.of(buffer), " = static_cast<",
                  written.contains(buffer) ? "" : "const ", type_name(buffer->dtype), "*>(data[", position++,
                  "]);");
      }
    }
    for (size_t i = 0; i < function_.integers.size(); ++i) {
      out_.line("const tl::index ", out_.index(function_.integers[i]), " = integers[", i, "];");
    }
    if (counts_workers)
      out_.line("const tl::index ", out_.index(function_.workers.value_or(0)), " = runtime->workers;");
  }

  // A broadcast argument can have sizes whose product overflows, so this arithmetic saturates.
  std::string bytes(const Value& buffer) {
    Index fixed = item_size(buffer->dtype);
    std::vector<Index> sizes;
    for (const Index& size : buffer->shape) {
      if (size.constant()) {
        fixed = fixed * size;
      } else {
        sizes.push_back(size);
      }
    }
    std::string code = out_.index(fixed);
    for (const Index& size : sizes) code = text("tl::size_mul(", code, ", ", out_.index(size), ")");
    return code;
  }

  void allocate(const Op& op, std::string& frame) {
    const Value& buffer = op.results[0];
    if (context_.results.contains(buffer)) return;
    const std::string type = type_name(buffer->dtype);
    const auto& [earlier, in_scratch, unless] = *op.as<Alloc>();
    if (in_scratch) return place(buffer, *in_scratch);
    if (earlier && !unless) {
      return out_.line("auto* const ", out_.names.of(buffer), " = reinterpret_cast<", type, "*>(",
                       out_.names.of(earlier), ");");
    }
    if (frame.empty()) out_.line("tl::Frame ", frame = out_.names.fresh("frame"), "(runtime);");
    const std::string name = out_.names.of(buffer);
    const std::string fresh = text(frame, ".allocate<", type, ">(", bytes(buffer), ")");
    if (unless) {
      const std::string is_own = out_.index(*unless) + " > 0";
      out_.line("auto* const ", name, " = ", is_own, " ? ", fresh, " : const_cast<", type, "*>(",
                out_.names.of(earlier), ");");
      return out_.line("if (", is_own, " && ", name, " == nullptr) return false;");
    }
    out_.line("auto* const ", name, " = ", fresh, ";");
    out_.line("if (", name, " == nullptr) return false;");
  }

  void declare(const Let& let) {
    const std::string value = may_wrap(let) ? wrapping(let.value) : once(let.value);
    out_.line("const tl::index ", out_.index(let.symbol), " = ", value, ";");
  }

  // Layers and a long entry point are not optimised, so they work out each formula only once.
  std::string once(const Index& value) {
    return is_entry_ || is_layer_ ? out_.once(value) : out_.index(value);
  }

  // The front end leaves a symbol without bounds where integers wrap, and signed C++ would be undefined.
  static bool may_wrap(const Let& let) {
    const auto all = terms(let.value);
    const bool computes = all.size() > 1 || offset(let.value) != 0 ||
                          (!all.empty() && (all[0].factor != 1 || all[0].atom->kind == Atom::Kind::Product));
    return computes && bounds(let.symbol).low == Interval{}.low;
  }

  std::string wrapping(const Index& value) {
    const auto word = [&](const Index& x) { return text("tl::u64(", out_.index(x), ")"); };
    const auto term = [&](const Term& each) {
      const bool is_product = each.atom->kind == Atom::Kind::Product;
      std::vector<Index> factors = is_product ? each.atom->operands : std::vector{from_term({each.atom, 1})};
      if (each.factor != 1) factors.emplace_back(each.factor);
      return join(factors, " * ", word);
    };
    return text("tl::index(", join(terms(value), " + ", term),
                offset(value) != 0 ? " + " + word(offset(value)) : "", ")");
  }

  void place(const Value& array, const Index& offset) {
    out_.line("auto* const ", out_.names.of(array), " = tl::place<", type_name(array->dtype), ">(scratch, ",
              out_.index(offset), ");");
  }

  void declare(const std::vector<Value>& tiles) {
    for (const Value& tile : tiles) {
      if (const std::optional<Index>& offset = tile->offset) place(tile, *offset);
    }
  }

  // Tiles that are carried have one layout, and mostly one place too.
  void assign(const std::vector<Value>& to, const std::vector<Value>& from) {
    for (size_t i = 0; i < from.size(); ++i) {
      if (to[i]->offset == from[i]->offset) continue;
      out_.line("__builtin_memcpy(", out_.names.of(to[i]), ", ", out_.names.of(from[i]), ", ",
                out_.index(tile_bytes(*to[i])), ");");
    }
  }

  // What a region declares when it first needs it, and how far its graph has come.
  struct Locals {
    const Region& region;
    std::set<const Op*> layers;  // the first launch of each
    std::string frame;
    bool has_graph = false;
    int pending = 0;               // launches in the graph
    std::vector<const Op*> layer;  // launches that are yet to be written
  };

  static std::span<const Op> launches_among(const Op& op) {
    return is_banded(op) ? op.regions[0].ops : std::span(&op, 1);
  }

  // Cuts a long list of launches into layers, before each use of one repeated piece. Equal layers then become
  // one piece too, which keeps the entry point short.
  std::set<const Op*> find_layers(const Region& body) {
    std::map<int, std::set<const Op*>> uses;
    size_t launches = 0;
    for (const Op& op : body.ops) {
      for (const Op& launch : launches_among(op)) {
        if (!launch.is<Launch>()) continue;
        uses[outline(launch, &Emitter::task).piece].insert(&op);
        ++launches;
      }
    }
    std::erase_if(uses, [](const auto& use) { return use.second.size() < kFewestLayers; });
    if (launches < kManyLaunches || uses.empty()) return {};
    std::map<size_t, int> votes;  // for a number of layers, how many pieces are used that often
    for (const auto& use : uses) ++votes[use.second.size()];
    const size_t count =
        std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
    return std::ranges::find(uses, count, [](const auto& use) { return use.second.size(); })->second;
  }

  void region(const Region& body) {
    Locals locals{body};
    statements(body, locals);
  }

  void statements(const Region& body, Locals& locals) {
    const std::span<const Op> outer = out_.origin;
    for (size_t i = 0; i < body.ops.size(); ++i) {
      const Op& op = body.ops[i];
      if (op.is<Run>() || locals.layers.contains(&op)) add_layer(locals);
      out_.origin = chain_at(body.ops, i);
      if (op.is<Alloc>()) {
        allocate(op, locals.frame);
      } else if (op.is<Launch>() || is_banded(op)) {
        if (!std::exchange(locals.has_graph, true)) declare_graph(locals.region);
        // Nothing before the next Run touches this launch's memory, so adding it can be deferred.
        locals.layers.empty() ? add(op, locals) : locals.layer.push_back(&op);
      } else if (op.is<Run>()) {
        out_.line("if (!graph.run(runtime)) return false;");
        locals.pending = 0;
      } else if (is_entry_ && (op.is_primitive() || is_control(op))) {
        call(op);
      } else {
        statement(op);
      }
    }
    out_.origin = outer;
  }

  void add_layer(Locals& locals) {
    const std::vector<const Op*> ops = std::exchange(locals.layer, {});
    if (ops.empty()) return;
    const int before = locals.pending;
    const Closure& layer = context_.outliner.outline(
        &ops[0]->axes, {Outline::Kind::Layer, ops, [&](Source& out) {
                          Emitter emitter(context_, out);
                          emitter.is_layer_ = true;
                          Locals own{.region = locals.region, .has_graph = true, .pending = before};
                          for (const Op* op : ops) {
                            out.origin = {op, 1};
                            emitter.add(*op, own);
                          }
                          out.line("return true;");
                          locals.pending = own.pending;
                        }});
    const bool has_bands = std::ranges::any_of(ops, [](const Op* op) { return is_banded(*op); });
    const std::string frame = has_bands ? "&" + declare_band_frame() : "nullptr";
    out_.line("if (!tl::add_layer(runtime, graph, ", frame, ", ", layer.arguments(out_), ")) return false;");
  }

  // The last band's launches are still pending after their loop, so its workspace outlives the loop too.
  std::string declare_band_frame() {
    std::string name = out_.names.fresh("band_frame");
    out_.line("tl::Frame ", name, "(runtime);");
    return name;
  }

  // A launch, or a loop of them over bands.
  void add(const Op& op, Locals& locals) {
    if (op.is<Launch>()) return launch(op, locals.pending++);
    const std::string outer_frame =
        std::exchange(locals.frame, is_layer_ ? "(*layer_frame)" : declare_band_frame());

    out_.block(out_.loop_head(op.axes[0]), [&] {
      out_.block(text("if (", out_.index(op.axes[0].var), " > 0)"), [&] {
        out_.line("if (!graph.run(runtime)) return false;");
        out_.line(locals.frame, ".release();");
      });
      statements(op.regions[0], locals);
    });

    locals.frame = outer_frame;
  }

  void statement(const Op& op) {
    std::visit(Match{
                   [&](const Let& let) { declare(let); },
                   [&](const Check& check) {
                     out_.line(
                         "if (", out_.index(check.at_most_zero), " > 0) return tl::fail(runtime, ",
                         out_.number(check.failure, "failure"),
                         join(check.values, "", [&](const Index& value) { return ", " + out_.index(value); }),
                         ");");
                   },
                   [&](const Loop&) { loop(op); },
                   [&](const Break& exit) { out_.line("if (", out_.index(exit.condition), " > 0) break;"); },
                   [&](const If&) { branch(op); },
                   [&](const Join& meeting) {
                     out_.line("if (!tl::join(", out_.pointer(meeting.counter), ", ",
                               out_.index(meeting.count), ")) return true;");
                   },
                   [&](const auto&) {
                     if (!op.chained) primitives(out_.origin);
                   },
               },
               op.kind);
  }

  // `op` as a piece, whose statements `body` writes.
  const Closure& outline(const Op& op, void (Emitter::*body)(const Op&)) {
    return context_.outliner.outline(&op, {Outline::Kind::Task, {&op}, [&](Source& out) {
                                             out.origin = {&op, 1};
                                             (Emitter(context_, out).*body)(op);
                                             out.line("return true;");
                                           }});
  }

  void call(const Op& op) {
    out_.line("if (!tl::call(runtime, ", outline(op, &Emitter::statement).arguments(out_),
              ")) return false;");
  }

  void primitives(std::span<const Op> chain) {
    if (chain[0].is<TopK>() && chain[0].results[0]->offset == chain[0].inputs[0]->offset &&
        chain[0].results[1]->offset == chain[0].inputs[1]->offset) {
      for (const int i : {0, 1}) out_.names.alias(chain[0].results[i], chain[0].inputs[i]);
    } else {
      for (const Op& op : chain) declare(op.results);
      assign(chain[0].results, chain[0].inputs);
    }
    const Names::Scope scope(out_.names);
    emit_chain(out_, chain, task_, context_.target);
  }

  const Closure& tasks_awaited(const Op& launch, const Wait& wait, const std::pair<Index, Index>& tasks) {
    return context_.outliner.outline(&wait, {Outline::Kind::Wait, {&launch}, [&](Source& out) {
                                               unflatten(out, "task", launch.axes);
                                               out.line("return {", out.index(tasks.first), ", ",
                                                        out.index(tasks.second), "};");
                                             }});
  }

  void task(const Op& launch) {
    unflatten(out_, "task", launch.axes);
    if (launch.as<Launch>()->nests) return region(launch.regions[0]);
    task_ = {.work = launch.as<Launch>()->work,
             .siblings = product(launch.result_shape()),
             .stage = launch.as<Launch>()->stage,
             .traffic = plan_traffic(launch, context_.unread),
             .lookahead = plan_lookahead(launch)};
    std::vector<std::string> conditions;
    walk(launch.regions[0], [&](const Op& op) {
      for (const Value& array : arrays_read(op)) task_.read.insert(array);
      for (const Region& inner : op.regions) task_.read.insert(inner.yields.begin(), inner.yields.end());
      const auto streamed = task_.traffic.streamed.find(&op);
      if (streamed == task_.traffic.streamed.end()) return;
      const std::string& name = conditions.emplace_back(task_.far[&op] = out_.names.fresh("far"));
      out_.line("const bool ", name, " = ", out_.index(streamed->second), " >= ", kStreamedBytes, ";");
    });
    region(launch.regions[0]);
    if (!conditions.empty()) out_.line("tl::finish_streams(", join(conditions, " || "), ");");
  }

  // With room for the largest graph of the region.
  void declare_graph(const Region& body) {
    std::array<size_t, 3> most{};
    std::array<size_t, 3> used{};  // launches, dependencies and words
    const auto count = [&](const Op& op) {
      if (op.is<Run>()) used = {};
      if (!op.is<Launch>()) return;
      ++used[0];
      used[1] += op.as<Launch>()->waits.size();
      used[2] += outline(op, &Emitter::task).words();
      for (const Wait& wait : op.as<Launch>()->waits)
        used[2] += wait.tasks ? tasks_awaited(op, wait, *wait.tasks).words() : 0;
      std::ranges::transform(most, used, most.begin(), std::ranges::max);
    };
    for (const Op& op : body.ops) std::ranges::for_each(launches_among(op), count);
    out_.line("tl::GraphOf<", join(most), "> graph;");
  }

  void launch(const Op& op, int position) {
    const Launch& kind = *op.as<Launch>();
    Index count = 1;
    for (const Axis& axis : op.axes) count = count * axis.extent;
    const std::string sizes =
        join(std::array{count, kind.scratch, kind.cycles}, ", ", [&](const Index& x) { return once(x); });
    bool nests = kind.nests;
    walk(op.regions[0], [&](const Op& inner) { nests = nests || may_share_sort(inner); });
    out_.line("graph.launch", nests ? "<true>" : "", "(", out_.stage(kind.stage), ", ", sizes, ", ",
              outline(op, &Emitter::task).arguments(out_), ");");
    for (const Wait& wait : kind.waits) {
      out_.line("graph.after(", position - wait.launch,
                wait.tasks ? ", " + tasks_awaited(op, wait, *wait.tasks).arguments(out_) : "", ");");
    }
  }

  void loop(const Op& op) {
    const Region& body = op.regions[0];
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Value& carried = body.parameters[i];
      if (carried->offset == op.inputs[i]->offset) {
        out_.names.alias(carried, op.inputs[i]);
      } else {
        declare({carried});
      }
      out_.names.alias(op.results[i], carried);
    }
    assign(body.parameters, op.inputs);
    const Names::Scope scope(out_.names);
    out_.block(op.axes.empty() ? "for (;;)" : out_.loop_head(op.axes[0]), [&] {
      if (op.axes.empty() || !provably_at_most(op.axes[0].extent, kFewIterations))
        out_.line("if (tl::stopped(runtime)) return false;");
      region(body);
      assign(body.parameters, body.yields);
    });
  }

  void branch(const Op& op) {
    declare(op.results);
    for (const Region& arm : op.regions) {
      const bool first = &arm == op.regions.data();
      if (!first && arm.ops.empty() && arm.yields.empty()) continue;
      out_.block(first ? text("if (", out_.index(op.as<If>()->condition), " > 0)") : "else", [&] {
        region(arm);
        assign(op.results, arm.yields);
      });
    }
  }

  Context& context_;
  const Function& function_;
  Source& out_;
  bool is_entry_ = false;
  bool is_layer_ = false;

  Task task_;
};

}  // namespace

Module emit(const Function& function, const Target& target) {
  const DefaultFloatMode ieee;
  Module module;
  module.title = comment(text(function.name, ", generated by Tilewright for ", target.name, "."));
  const Values results(function.results.begin(), function.results.end());
  Context context{function, target, Outliner(function, module), results, results};
  walk(function.body, [&](const Op& op) {
    for (const Value& value : arrays_read(op)) context.unread.erase(value);
  });
  Source out(module);
  Emitter(context, out).entry();
  module.entry = std::move(out).take();
  return module;
}

}  // namespace tilewright::cpu
