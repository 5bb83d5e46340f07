#include "codegen/cpu/instructions.h"

#include "codegen/cpu/vector_body.h"
#include "ir/chain.h"

namespace tilewright::cpu {
namespace {

using namespace ir;

// Arithmetic, in cycles a vector, up to which a loop body is worth several copies.
constexpr double kLightBody = 4;
constexpr double kLightEpilogue = 12;

// `op` in the variables that the loops will have: those of its chain's head, and 0 along axes of one point.
Op renamed(Op op, const Op& head, const Alignment& alignment) {
  Substitution rename;
  for (size_t a = 0; a < op.axes.size(); ++a) {
    const Index to = is_unit(op.axes[a]) ? 0
                     : alignment.empty() ? op.axes[a].var
                                         : head.axes[alignment[a]].var;
    rename.set(op.axes[a].var, to);
    op.axes[a].var = to;
  }
  return substitute(std::move(op), rename);
}

// Whether merely working out the element's address reads memory that an absent index must not.
bool looks_up_under_guard(const Element& element) {
  bool found = false;
  for (const Index& index : element.at) {
    for_each_lookup(index, [&](const Atom& atom) { found = found || !guards(looked_up(atom)).empty(); });
  }
  return found;
}

class ChainEmitter {
 public:
  ChainEmitter(Source& out, std::span<const Op> chain, const Task& task, const Target& target)
      : out_(out),
        chain_(chain),
        task_(task),
        lanes_(lane_count(chain[0], target)),
        transposed_(transposed_axis(chain[0])) {
    for (size_t i = 0; i < chain.size(); ++i) {
      ops_.push_back(renamed(chain[i], chain[0],
                             i == 0 ? Alignment{} : align(chain.first(i), chain[i]).value_or(Alignment{})));
      for (const Expr& operand : chain[i].operands) cost_ += arithmetic_cost(operand);
    }
  }

  void run() {
    const Op& head = ops_[0];
    if (head.is<Contract>()) return contract(head);
    if (head.is<Concat>()) return concat(head);
    if (head.is<Scan>()) return scan(head);
    if (head.is<TopK>() || head.is<Sort>()) return select(head, task_.work);
    if (is_pack(head)) return pack(head);
    if (transposed_) return transpose(head, *transposed_);
    if (ops_.back().is<Reduce>()) return reduce(ops_.back());
    plain(head, [&](VectorBody& body) { statements(body); });
    if (const auto* check = head.as<Validate>()) validate(head, *check);
  }

 private:
  using Body = std::function<void(VectorBody&)>;

  // Plain loops over the axes of `op` that are not left to tilelib.
  void loops(const Op& op, const std::vector<int>& inner, const std::function<void()>& body, int first = 0) {
    if (first == length(op.axes)) return body();
    const Axis& axis = op.axes[first];
    if (is_unit(axis) || contains(inner, first)) return loops(op, inner, body, first + 1);
    out_.block(out_.loop_head(axis), [&] { loops(op, inner, body, first + 1); });
  }

  static bool has_points(const Op& op, int axis) { return axis >= 0 && !is_unit(op.axes[axis]); }
  static Index size(const Op& op, int axis) { return axis < 0 ? 1 : op.axes[axis].extent; }
  std::string parameter(const Op& op, int axis) {
    return has_points(op, axis) ? "tl::index " + out_.index(op.axes[axis].var) : "tl::index";
  }

  // `element` at the start of these axes.
  std::string start(const Element& element, const Op& op, const std::vector<int>& axes) {
    Substitution zeros;
    for (const int a : axes) {
      if (has_points(op, a)) zeros.set(op.axes[a].var, 0);
    }
    return out_.pointer({element.value, zeros(element.at)});
  }

  static Index stride(const Element& element, const Op& op, int axis) {
    return has_points(op, axis) ? stride_along(element, op.axes[axis].var).value_or(1) : 1;
  }

  // Where each row of a matrix starts, as a lambda.
  std::string rows(const Element& element, const Op& op, int across, int along) {
    std::string row = start(element, op, {along});
    if (const std::vector<Index> needed = guards(element); !needed.empty()) {
      const int64_t longest = has_points(op, along) ? offset(capacity(op.axes[along])) : 1;
      row = text(out_.present(needed), " ? ", row, " : tl::zeros<", type_name(element.value->dtype), ", ",
                 longest, ">()");
    }
    return text("[&](", parameter(op, across), ") { return ", row, "; }");
  }

  // A lambda for one vector along the lane axis.
  void vector_block(const std::string& head, const Op& op, const Body& body, std::string_view tail) {
    const auto var = has_points(op, op.lane) ? std::optional(op.axes[op.lane].var) : std::nullopt;
    out_.block(
        head + " TL_INLINE_LAMBDA",
        [&] {
          VectorBody statements(out_, var, lanes_);
          body(statements);
        },
        tail);
  }

  // Ends a tilelib call with one.
  void vector_lambda(const std::string& call, const Op& op, const std::string& before, const Body& body) {
    vector_block(text(call, "[&](", before, parameter(op, op.lane), ", auto lanes)"), op, body, ");");
  }

  static int innermost_loop(const Op& op) {
    int axis = length(op.axes) - 1;
    while (axis >= 0 && (axis == op.lane || !has_points(op, axis))) --axis;
    return axis;
  }

  // In the innermost plain loop: fetches the rows that a gather will read a few turns from now.
  void prefetch_gathers(const Op& op) {
    constexpr int kTurnsAhead = 6;
    const int loop = innermost_loop(op);
    if (loop < 0 || !has_points(op, op.lane) || !op.is<Map>()) return;
    const Axis& axis = op.axes[loop];
    Substitution ahead;
    ahead.set(axis.var, min(axis.var + kTurnsAhead, axis.extent - 1));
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

  void validate(const Op& op, const Validate& check) {
    loops(op, {op.lane}, [&] {
      out_.line("if (!tl::validate(runtime, ", check.failure, ", ", start(destination(op), op, {op.lane}),
                ", ", out_.index(size(op, op.lane)), ", ", check.optional ? -1 : 0, ", ",
                out_.index(check.size), ")) return false;");
    });
  }

  void plain(const Op& op, const Body& body) {
    loops(op, {op.lane}, [&] {
      prefetch_gathers(op);
      const auto vectors = [&] {
        vector_lambda(text("tl::for_vectors<", lanes_, ">(", out_.extent(size(op, op.lane)), ", "), op, "",
                      body);
      };
      // Only within a loop of its own, which scopes the names, and where the lanes are sure to have a point.
      if (innermost_loop(op) < 0 || !has_points(op, op.lane) || !provably_at_most(1, size(op, op.lane)))
        return vectors();
      out_.hoist(op.is<Store>() && ops_.size() == 1 ? std::span(&op, 1) : ops_, op.axes[op.lane].var,
                 vectors);
    });
  }

  // Whether this is a matmul whose epilogue combines each row into one row of results.
  [[nodiscard]] bool reduces_rows() const {
    const Op& last = ops_.back();
    return ops_[0].is<Contract>() && last.is<Reduce>() && last.axes[last.lane].role != Role::Reduced;
  }

  [[nodiscard]] VectorBody::Use use_of(const Op& op) const {
    if (op.is<Reduce>())
      return op.as<Reduce>()->combine == Fn::Add ? VectorBody::Use::Summed : VectorBody::Use::Plain;
    const std::vector<Value> read = arrays_read(op);
    const auto replaces = [&](const Op& store) {
      return store.is<Store>() && contains(read, destination(store).value);
    };
    return std::ranges::any_of(ops_, replaces) ? VectorBody::Use::Update : VectorBody::Use::Plain;
  }

  // The whole chain at one vector. Any other Reduce hands its terms back to tilelib.
  void statements(VectorBody& body, const std::string& sums = "") {
    if (const auto ahead = task_.traffic.ahead.find(chain_.data()); ahead != task_.traffic.ahead.end()) {
      for (const Element& element : ahead->second) out_.line("tl::prefetch(", out_.pointer(element), ");");
    }
    for (const Op& op : ops_) {
      std::string vector = op.is<Contract>() ? sums : body.evaluate(op.operands[0], use_of(op));
      if (op.is<Reduce>() && reduces_rows()) {
        const std::string sofar = body.evaluate(read(destination(op)));
        return body.store(destination(op), text(combiner(op), "::combine(", sofar, ", ", vector, ")"));
      }
      if (op.is<Reduce>()) return out_.line("return ", vector, ";");
      if (op.is<Contract>()) {
        body.assume(op.results[0], vector);
      } else if (op.is<Map>() && &op != &ops_.back()) {
        vector = body.keep(op.results[0], vector);
      }
      if (const auto far = task_.far.find(&chain_[&op - ops_.data()]); far != task_.far.end()) {
        out_.line("tl::stream(", out_.pointer(destination(op)), ", ", vector, ", lanes, ", far->second, ");");
      } else if (op.is<Store>() || op.results[0]->offset) {
        body.store(destination(op), vector);
      }
    }
  }

  static const char* combiner(const Op& reduce) {
    const Fn fn = reduce.as<Reduce>()->combine;
    return fn == Fn::Add ? "tl::Sum" : fn == Fn::Maximum ? "tl::Max" : "tl::Min";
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
      const std::string counts = text(out_.index(repeats), ", ", out_.extent(size(op, op.lane)), ", ");
      const auto bind_repeated = [&] {
        std::vector<Axis> axes;
        axes.reserve(repeated.size());
        for (const int a : repeated) axes.push_back(op.axes[a]);
        if (!counter.empty()) unflatten(out_, counter, axes);
      };
      const std::string shape = text("<", combiner(op), ", ", lanes_, ", ",
                                     cost_ > kLightBody ? 1
                                     : in_lanes         ? 4
                                                        : 8,
                                     ">(");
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

  // Declares what the matmul fetches as it goes, and gives the arguments that pass those on.
  std::string fetchers(const Op& op) {
    std::string arguments;
    for (const Op& source : task_.lookahead.at(chain_.data())) {
      const Element& element = *source.elements()[0];
      const std::string name = out_.names.fresh(element.value->name + "_ahead");
      out_.line("tl::Fetcher ", name, "(", out_.index(size(source, 1 - source.lane)), ", ",
                out_.index(size(source, source.lane)), ", ", out_.index(product(op.result_shape())), ", ",
                rows(element, source, 1 - source.lane, source.lane), ");");
      arguments += ", " + name;
    }
    return arguments;
  }

  void contract(const Op& op) {
    const auto emit = [&](const std::string& more) {
      is_dot_products(op) ? dot_products(op, more) : matmul(op, more);
    };
    task_.lookahead.contains(chain_.data()) ? out_.block("", [&] { emit(fetchers(op)); }) : emit("");
  }

  void matmul(const Op& op, const std::string& fetchers) {
    const RegisterTile tile = op.as<Contract>()->tile.value_or(RegisterTile{});
    int depth = -1;
    for (int a = 0; a < length(op.axes); ++a) {
      if (op.axes[a].role == Role::Reduced && has_points(op, a)) depth = a;
    }
    const Element& streamed = *op.elements()[0];
    const Op& last = ops_.back();
    const std::string shape =
        text(tile.rows, ", ", tile.vectors, ", ", cost_ <= kLightEpilogue ? "true" : "false", ">(");
    loops(op, {tile.row_axis, op.lane, depth}, [&] {
      if (reduces_rows()) {
        const Expr start = fill(identity(last.as<Reduce>()->combine, last.results[0]->dtype));
        vector_lambda(text("tl::for_vectors<", lanes_, ">(", out_.extent(size(op, op.lane)), ", "), op, "",
                      [&](VectorBody& body) { body.store(destination(last), body.evaluate(start)); });
      }
      const std::string call = last.is<Reduce>() && !reduces_rows()
                                   ? text("tl::matmul_reduce<", combiner(last), ", ", shape,
                                          start(destination(last), op, {tile.row_axis}), ", ")
                                   : "tl::matmul<" + shape;
      std::string row_at = rows(streamed, op, tile.row_axis, depth);
      if (widens_rows(op)) {
        row_at = text("tl::widened<", type_name(op.operands[0].dtype()), ">(scratch + ",
                      out_.index(task_.work), ", ", row_at, ")");
      }
      const std::string sums = out_.names.fresh("sums");
      vector_block(
          text(call, out_.index(size(op, tile.row_axis)), ", ", out_.extent(size(op, op.lane)), ", ",
               out_.extent(size(op, depth)), ", ", row_at, ", ", out_.extent(stride(streamed, op, depth)),
               ", ", out_.pointer(*op.operands[1].as_element()), ", [&](", parameter(op, tile.row_axis), ", ",
               parameter(op, op.lane), ", auto lanes, auto ", sums, ")"),
          op, [&](VectorBody& body) { statements(body, sums); }, fetchers + ");");
    });
  }

  void dot_products(const Op& op, const std::string& fetchers) {
    const RegisterTile tile = op.as<Contract>()->tile.value_or(RegisterTile{});
    const Element result = destination(op);
    loops(op, {tile.row_axis, tile.column_axis, op.lane}, [&] {
      out_.line("tl::dot_products(", start(result, op, {tile.row_axis, tile.column_axis}), ", ",
                out_.index(stride(result, op, tile.column_axis)), ", ", out_.index(size(op, tile.row_axis)),
                ", ", out_.index(size(op, tile.column_axis)), ", ", out_.extent(size(op, op.lane)), ", ",
                rows(*op.operands[0].elements()[0], op, tile.row_axis, op.lane), ", ",
                rows(*op.operands[1].as_element(), op, tile.column_axis, op.lane), fetchers, ");");
    });
  }

  void pack(const Op& op) {
    const int columns = length(op.axes) - 1;
    const int depth = columns - 1;
    loops(op, {depth, columns}, [&] {
      out_.line(op.lane == depth ? "tl::pack_rows<" : "tl::pack_columns<", op.results[0]->panel, ">(",
                out_.pointer(destination(op)), ", ", out_.extent(size(op, columns)), ", ",
                out_.extent(size(op, depth)), ", ",
                rows(*op.elements()[0], op, op.lane == depth ? columns : depth, op.lane), ");");
    });
  }

  void transpose(const Op& op, int along) {
    const Element target = destination(op);
    loops(op, {op.lane, along}, [&] {
      out_.line("tl::transpose(", start(target, op, {op.lane, along}), ", ",
                out_.index(stride(target, op, along)), ", ", out_.extent(size(op, op.lane)), ", ",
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
      } else {  // an axis of one point gets no loop, but that point may be another piece's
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
      const std::string first = text(lanes_, ">(", start(result, op, {op.lane, along}), ", ");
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
                                     out_.extent(size(op, op.lane)), ", scratch + ", out_.index(work), ");");
      if (const auto* top = op.as<TopK>()) {
        out_.line(top->enough != 0 ? "tl::shortlist(" : "tl::top_k(", results, top->k, ", ",
                  top->enough != 0 ? text(top->enough, ", ") : "", items);
      } else {
        out_.line("tl::sort<", op.as<Sort>()->descending ? "true" : "false", ">(", results, items);
      }
    });
  }

  Source& out_;
  std::span<const Op> chain_;
  const Task& task_;
  int lanes_;
  std::optional<int> transposed_;
  std::vector<Op> ops_;
  double cost_ = 0;
};

}  // namespace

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
  ChainEmitter(out, chain, task, target).run();
}

}  // namespace tilewright::cpu
