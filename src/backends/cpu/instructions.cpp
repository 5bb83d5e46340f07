#include "backends/cpu/instructions.h"

#include "backends/cpu/nest.h"
#include "backends/cpu/product.h"
#include "ir/access.h"
#include "tilelib/shapes.h"

namespace tilewright::cpu {
namespace {

using namespace ir;

// The most arithmetic, in cycles per vector, for which a loop body is unrolled.
constexpr double kLightBody = 4;
// The most items for which a fill is not worth a call.
constexpr int kShortFill = 512;

// Whether computing the element's address reads memory, which must be skipped if an index is absent.
bool looks_up_under_guard(const Element& element) {
  bool found = false;
  for (const Index& index : element.at) {
    for_each_lookup(index, [&](const Atom& atom) { found = found || !guards(looked_up(atom)).empty(); });
  }
  return found;
}

class ChainEmitter : Nest {
 public:
  using Nest::Nest;

  void run() {
    const Op& head = ops_[0];
    if (head.is<Concat>()) return concat(head);
    if (head.is<Scan>()) return scan(head);
    if (head.is<Validate>() && ops_.size() > 1 && !head.results[0]->offset)
      return validate(head, *head.operands[0].as_element(), destination(ops_[1]));
    if (head.is<TopK>() || head.is<Sort>()) return select(head, task_.work);
    if (const std::optional<int> along = transposed_axis(chain_[0])) return transpose(head, *along);
    if (ops_.back().is<Reduce>()) return reduce(ops_.back());
    if (is_long_fill(head)) return fill(head);
    plain(head, [&](VectorBody& body) { statements(body); });
    if (head.is<Validate>()) validate(head, destination(head), std::nullopt);
  }

 private:
  static int innermost_loop(const Op& op) {
    int axis = length(op.axes) - 1;
    while (axis >= 0 && (axis == op.lane || !has_points(op, axis))) --axis;
    return axis;
  }

  [[nodiscard]] bool is_long_fill(const Op& op) const {
    const bool writes = op.is<Store>() || (op.is<Map>() && op.results[0]->offset);
    return ops_.size() == 1 && writes && std::holds_alternative<Scalar>(op.operands[0].nodes.back().what) &&
           has_points(op, op.lane) && !provably_at_most(size(op, op.lane), kShortFill) &&
           !has_lookup(destination(op)) && stride_along(destination(op), op.axes[op.lane].var) == Index(1) &&
           !task_.far.contains(chain_.data());
  }

  void fill(const Op& op) {
    loops(op, {op.lane}, [&] {
      out_.line("tl::fill<", lanes_, ">(", start(destination(op), op, {op.lane}), ", ",
                out_.index(size(op, op.lane)), ", ",
                literal(std::get<Scalar>(op.operands[0].nodes.back().what)), ");");
    });
  }

  // In the innermost plain loop: fetches the rows that a gather will read a few iterations from now.
  void prefetch_gathers(const Op& op) {
    constexpr int kIterationsAhead = 6;
    const int loop = innermost_loop(op);
    if (loop < 0 || !has_points(op, op.lane) || !op.is<Map>()) return;
    const Axis& axis = op.axes[loop];
    Substitution ahead;
    ahead.set(axis.var, min(axis.var + kIterationsAhead, axis.extent - 1));
    for (const Element* element : op.elements()) {
      const bool is_row =
          stride_along(*element, op.axes[op.lane].var) == Index(1) && !stride_along(*element, axis.var);
      if (element->value->space != Space::Buffer || !is_row || !has_lookup(*element) ||
          looks_up_under_guard(*element))
        continue;
      out_.line("tl::prefetch_row(", start({element->value, ahead(element->at)}, op, {op.lane}), ", ",
                out_.index(size(op, op.lane)), ");");
    }
  }

  void validate(const Op& op, const Element& indices, const std::optional<Element>& copy) {
    const Validate& check = *op.as<Validate>();
    loops(op, {op.lane}, [&] {
      out_.line("if (!tl::", copy ? text("validate_into(", start(*copy, op, {op.lane}), ", ") : "validate(",
                "runtime, ", out_.number(check.failure, "failure"), ", ", start(indices, op, {op.lane}), ", ",
                out_.index(size(op, op.lane)), ", ", check.optional ? -1 : 0, ", ", out_.index(check.size),
                ")) return false;");
    });
  }

  void plain(const Op& op, const Body& body) {
    loops(op, {op.lane}, [&] {
      prefetch_gathers(op);
      const auto vectors = [&] {
        vector_lambda(text("tl::for_vectors<", lanes_, ">(", out_.extent(size(op, op.lane)), ", "), op, "",
                      body);
      };
      // Hoist only within a loop of its own, which scopes the names, and only if the lane axis is never
      // empty.
      if (innermost_loop(op) < 0 || !has_points(op, op.lane) || !provably_at_most(1, size(op, op.lane)))
        return vectors();
      out_.hoist(op.is<Store>() && ops_.size() == 1 ? std::span(&op, 1) : ops_, op.axes[op.lane].var,
                 vectors);
    });
  }

  void reduce(const Op& op) {
    const Element result = destination(op);
    const bool in_lanes = op.axes[op.lane].role == Role::Reduced;
    std::vector<int> repeated;  // the reduced axes outside the lanes, which tilelib counts as one
    int row = -1;
    Index repeats = 1;
    for (int a = 0; a < length(op.axes); ++a) {
      if (a == op.lane || !has_points(op, a)) continue;
      if (op.axes[a].role == Role::Reduced) {
        repeated.push_back(a);
        repeats = repeats * op.axes[a].extent;
      } else if (in_lanes && stride(result, op, a) == 1) {
        row = a;
      }
    }
    std::vector<int> inner = repeated;
    inner.insert(inner.end(), {op.lane, row});
    loops(op, inner, [&] {
      const std::string counter = repeated.size() > 1 ? out_.names.fresh("repeat") : "";
      const std::string repeat =
          counter.empty() ? parameter(op, repeated.empty() ? -1 : repeated[0]) : "tl::index " + counter;
      const std::string counts = text(in_lanes ? out_.index(repeats) : out_.extent(repeats), ", ",
                                      out_.extent(size(op, op.lane)), ", ");
      const auto bind_repeated = [&] {
        std::vector<Axis> axes;
        axes.reserve(repeated.size());
        for (const int a : repeated) axes.push_back(op.axes[a]);
        if (!counter.empty()) unflatten(out_, counter, axes);
      };
      const int copies = in_lanes ? 4 : 8;
      const std::string shape =
          text("<", combiner(op), ", ", lanes_, ", ", cost_ <= kLightBody ? copies : 1, ">(");
      if (in_lanes) {
        return vector_lambda(text("tl::reduce_rows", shape, start(result, op, {row}), ", ",
                                  out_.index(size(op, row)), ", ", counts),
                             op, text(parameter(op, row), ", ", repeat, ", "), [&](VectorBody& body) {
                               bind_repeated();
                               statements(body);
                             });
      }
      out_.block(
          text("tl::reduce_columns", shape, start(result, op, {op.lane}), ", ", counts, "[&](", repeat,
               ") TL_INLINE_LAMBDA"),
          [&] {
            bind_repeated();
            const auto vectors = [&] {
              vector_block(
                  text("return [=](", parameter(op, op.lane), ", auto lanes)"), op,
                  [&](VectorBody& body) { statements(body); }, ";");
            };
            has_points(op, op.lane) ? out_.hoist(ops_, op.axes[op.lane].var, vectors) : vectors();
          },
          ");");
    });
  }

  void transpose(const Op& op, int along) {
    const Element target = destination(op);
    loops(op, {op.lane, along}, [&] {
      const bool fetches = op.operands[0].as_element()->value->space == Space::Buffer;
      out_.line(fetches ? "tl::transpose<true>(" : "tl::transpose(", start(target, op, {op.lane, along}),
                ", ", out_.index(stride(target, op, along)), ", ", out_.extent(size(op, op.lane)), ", ",
                out_.extent(size(op, along)), ", ", rows(*op.operands[0].as_element(), op, op.lane, along),
                ");");
    });
  }

  void concat(const Op& op) {
    const auto& [axis, cuts] = *op.as<Concat>();
    for (size_t i = 0; i < op.operands.size(); ++i) {
      Op piece{
          .kind = Store{destination(op)}, .axes = op.axes, .operands = {op.operands[i]}, .lane = op.lane};
      Axis& along = piece.axes[axis];
      const Index size = cuts[i + 1] - cuts[i];
      if (has_points(op, axis)) {
        along.extent = size;
        Substitution shift;
        shift.set(along.var, size == 1 ? cuts[i] : cuts[i] + along.var);
        piece = substitute(std::move(piece), shift);
      }
      const auto emit = [&] {
        plain(piece,
              [&](VectorBody& body) { body.store(destination(piece), body.evaluate(piece.operands[0])); });
      };
      if (has_points(op, axis) || size == 1) {
        emit();
      } else {  // an axis of one point has no loop, but that point may belong to another operand
        out_.block(text("if (", out_.index(size), " > 0)"), emit);
      }
    }
  }

  void scan(const Op& op) {
    const int along = op.find(Role::Ordered);
    const Element result = destination(op);
    const auto terms = [&](VectorBody& body) {
      const std::string vector = body.evaluate(op.operands[0]);
      out_.line("return ", vector, ";");
    };
    loops(op, {op.lane, along}, [&] {
      const std::string first =
          text(combiner(op), ", ", lanes_, ">(", start(result, op, {op.lane, along}), ", ");
      const std::string width = out_.extent(size(op, op.lane)) + ", ";
      if (along == op.lane) return vector_lambda("tl::scan_row<" + first + width, op, "", terms);
      vector_lambda(text("tl::scan_columns<", first, out_.index(stride(result, op, along)), ", ",
                         out_.index(size(op, along)), ", ", width),
                    op, parameter(op, along) + ", ", terms);
    });
  }

  void select(const Op& op, const Index& work) {
    const auto row = [&](const Element& element) { return start(element, op, {op.lane}) + ", "; };
    loops(op, {op.lane}, [&] {
      const std::string results =
          row({op.results[0], op.result_vars()}) + row({op.results[1], op.result_vars()});
      const std::string items = text(row(*op.operands[0].as_element()), row(*op.operands[1].as_element()),
                                     out_.index(size(op, op.lane)), ", scratch + ", out_.index(work));
      const std::string type = type_name(op.results[0]->dtype);
      if (const auto* top = op.as<TopK>()) {
        out_.line(out_.routine(text(top->enough != 0 ? "tl::shortlist<" : "tl::top_k<", type, ">")), "(",
                  results, top->k, ", ", top->enough != 0 ? text(top->enough, ", ") : "", items, ");");
        return;
      }
      const char* wanted = !task_.read.contains(op.results[1])   ? "kValues"
                           : !task_.read.contains(op.results[0]) ? "kIndices"
                                                                 : "kBoth";
      const std::string helpers =
          may_share_sort(op) ? text("tl::helpers_for(runtime, ", out_.stage(task_.stage), ", ",
                                    out_.index(task_.siblings), ", ", out_.index(size(op, op.lane)), ")")
                             : "{}";
      out_.line("if (!",
                out_.routine(text("tl::sort<", op.as<Sort>()->descending ? "true, " : "false, ", type, ">")),
                "(", results, items, ", tl::Wanted::", wanted, ", ", helpers, ")) return false;");
    });
  }
};

}  // namespace

bool may_share_sort(const Op& op) {
  return op.is<Sort>() && !provably_at_most(op.axes[op.lane].extent, tl::shapes::kLongSort - 1);
}

void unflatten(Source& out, const std::string& counter, std::span<const Axis> axes) {
  for (size_t a = 0; a < axes.size(); ++a) {
    Index inner = 1;
    for (const Axis& later : axes.subspan(a + 1)) inner = inner * later.extent;
    const auto operand = [&](const Index& x) {
      return x.constant() || as_symbol(x) != nullptr ? out.index(x) : "(" + out.index(x) + ")";
    };
    out.line("const tl::index ", out.index(axes[a].var), " = ", counter,
             inner == 1 ? "" : " / " + operand(inner), a == 0 ? "" : " % " + operand(axes[a].extent), ";");
  }
}

void emit_chain(Source& out, std::span<const Op> chain, const Task& task, const Target& target) {
  if (const Product* form = product_of(chain[0])) return form->emit(out, chain, task, target);
  ChainEmitter(out, chain, task, target).run();
}

}  // namespace tilewright::cpu
