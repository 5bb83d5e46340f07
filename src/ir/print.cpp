#include "ir/print.h"

#include "ir/decoding.h"
#include "ir/names.h"
#include "support/float_mode.h"
#include "support/support.h"

namespace tilewright::ir {
namespace {

class Printer {
 public:
  Listing function(const Function& f) {
    const std::string integers = list(f.integers);
    line(text("kernel ", Names().fresh(f.name), "(", declarations(f.arguments), ")",
              integers.empty() ? "" : " with ", integers, " {"));
    ++depth_;
    if (f.workers) line(text("workers ", index(*f.workers)));
    for (const Requirement& requirement : f.requirements)
      line(text("require ", index(requirement.at_most_zero), " <= 0"));
    for (const TileHint& hint : f.hints)
      line(text("hint ", array(hint.argument), " axis ", hint.axis, " tile ", hint.size));
    for (const Op& op : f.body.ops) operation(op);
    if (!f.results.empty()) line("return " + arrays(f.results));
    --depth_;
    line("}");
    return std::move(out_);
  }

 private:
  void line(const std::string& content, std::span<const Op> ops = {}) {
    out_.text += std::string(2 * depth_, ' ') + content + '\n';
    out_.lines.push_back(ops);
  }
  std::string index(const Index& x) {
    return format(x, Syntax::Python, [&](const Atom& atom) {
      return atom.array ? element(looked_up(atom)) + (atom.optional ? "?" : "") : names_.of(atom);
    });
  }
  std::string list(const std::vector<Index>& all) {
    return join(all, ", ", [&](const Index& x) { return index(x); });
  }
  std::string array(const Value& value) { return "%" + names_.of(value); }
  std::string arrays(const std::vector<Value>& values) {
    return join(values, ", ", [&](const Value& value) { return array(value); });
  }
  std::string element(const Element& e) { return text(array(e.value), "[", list(e.at), "]"); }

  std::string declarations(const std::vector<Value>& values) {
    return join(values, ", ", [&](const Value& v) {
      std::string out = text(array(v), ": ", v->dtype, "[", list(v->shape), "]");
      if (v->space == Space::Tile && v->capacity != v->shape)
        out += text(" within [", list(v->capacity), "]");
      if (v->offset) out += text(" at ", index(*v->offset));
      if (v->panel != 0) return text(out, " packed ", v->panel);
      const Shape& dense = v->space == Space::Tile ? v->capacity : v->shape;
      if (v->space != Space::Tensor && v->strides != row_major_strides(dense))
        out += text(" strides [", list(v->strides), "]");
      return out;
    });
  }

  // Nested calls; a call that is used twice is bound to $n first.
  std::string expression(const Expr& expr) {
    const std::vector<int> uses = expr.use_counts();
    std::string bindings;
    std::vector<std::string> texts;
    for (const Node& node : expr.nodes) {
      std::string body =
          std::visit(Match{
                         [&](const Scalar& x) { return text(to_string(x), ":", x.dtype); },
                         [&](const Iota& x) { return text(node.dtype, "(", index(x.index), ")"); },
                         [&](const Element& x) { return element(x); },
                         [&](const Apply& x) {
                           const bool retypes = x.fn == Fn::Convert || x.fn == Fn::Bitcast;
                           return text(info(x.fn).name, retypes ? text("<", node.dtype, ">") : "", "(",
                                       join(x.used(), ", ", [&](int i) { return texts[i]; }), ")");
                         },
                     },
                     node.what);
      if (uses[texts.size()] > 1 && std::holds_alternative<Apply>(node.what)) {
        bindings += text("$", texts.size(), " = ", body, "; ");
        body = text("$", texts.size());
      }
      texts.push_back(std::move(body));
    }
    return bindings + texts.back();
  }

  std::string axes(const Op& op) {
    return join(op.axes, ", ", [&](const Axis& axis) {
      const char* role = axis.role == Role::Reduced ? "over " : axis.role == Role::Ordered ? "along " : "";
      const bool in_lanes = &axis - op.axes.data() == op.lane;
      return text(role, index(axis.var), " < ", index(axis.extent), in_lanes ? " in lanes" : "");
    });
  }

  std::string attributes(const Op& op) {
    return std::visit(
        Match{
            [&](const Concat& x) { return text(" ", index(op.axes[x.axis].var), " at ", list(x.cuts)); },
            [&](const Reduce& x) { return text(" ", info(x.combine).name); },
            [&](const Scan& x) { return text(" ", info(x.combine).name); },
            [&](const Contract& x) {
              if (x.decoding) return text(" decoding ", x.decoding->summary());
              const auto var = [&](int a) { return index(op.axes[a].var); };
              if (x.tile && x.tile->row_axis < 0) return std::string(" of one row");
              return x.tile ? text(" ", x.tile->rows, " rows of ", join(x.tile->row_axes(), " and ", var),
                                   x.tile->column_axis == op.lane ? text(" by ", x.tile->vectors, " vectors")
                                                                  : "")
                            : "";
            },
            [&](const TopK& x) {
              return text(" ", x.k, x.enough != 0 ? text(" of which ", x.enough, " are sure") : "");
            },
            [&](const Sort& x) { return text(x.descending ? " descending" : " ascending"); },
            [&](const Store& x) { return text(" ", element(x.target)); },
            [&](const Let& x) { return text(" ", index(x.symbol), " = ", index(x.value)); },
            [&](const Validate& x) {
              return text(" below ", index(x.size), x.optional ? " or -1" : "", " else fail ", x.failure);
            },
            [&](const Alloc& x) {
              return (x.reuses ? " over " + array(x.reuses) : "") +
                     (x.unless ? " unless " + index(*x.unless) : "");
            },
            [&](const Check& x) {
              return text(" ", index(x.at_most_zero), " <= 0 else fail ", x.failure, "(", list(x.values),
                          ")");
            },
            [&](const Loop& x) {
              return text(x.parallel ? " parallel" : x.banded ? " banded" : "");
            },
            [&](const Break& x) { return text(" if ", index(x.condition), " > 0"); },
            [&](const Launch& x) {
              return text(" ", x.stage) + join(x.waits, "", [&](const Wait& wait) {
                       return text(" after #", wait.launch,
                                   wait.tasks ? text("[", index(wait.tasks->first), " : ",
                                                     index(wait.tasks->second), "]")
                                              : "");
                     });
            },
            [&](const If& x) { return text(" ", index(x.condition), " > 0"); },
            [&](const Join& x) { return text(" ", index(x.count), " tasks at ", element(x.counter)); },
            [&](const Define& x) {
              return text(" ", index(x.symbol), x.integers.empty() ? "" : " with ", list(x.integers));
            },
            [&](const Call& x) {
              const std::string arguments =
                  join(x.arguments, ", ", [&](const Element& e) { return element(e); });
              return text(" ", index(x.callee), "(", arguments, ")", x.integers.empty() ? "" : " with ",
                          list(x.integers));
            },
            [](const auto&) { return std::string(); },
        },
        op.kind);
  }

  void operation(const Op& op) {
    std::string head = op.results.empty() ? "" : declarations(op.results) + " = ";
    if (const auto* callee = op.as<Define>()) index(callee->symbol);  // its name outlives the operation
    std::optional<Names::Scope> scope;
    if (!op.is<Let>()) scope.emplace(names_);
    const std::string space = op.axes.empty() ? "" : " (" + axes(op) + ")";
    head += text(op.chained ? "chained " : "", op.relaxed ? "relaxed " : "", name(op.kind), attributes(op),
                 space);
    if (!op.inputs.empty()) head += " from " + arrays(op.inputs);
    for (const Expr& operand : op.operands) head += " { " + expression(operand) + " }";
    for (const Region& region : op.regions) {
      line(head + (region.parameters.empty() ? "" : " as " + declarations(region.parameters)) + " {",
           {&op, 1});
      ++depth_;
      for (const Op& inner : region.ops) operation(inner);
      if (!region.yields.empty()) line("yield " + arrays(region.yields));
      --depth_;
      head = "} else";
    }
    line(op.regions.empty() ? head : "}", {&op, 1});
  }

  Names names_;
  Listing out_;
  size_t depth_ = 0;
};

}  // namespace

Listing print(const Function& function) {
  const DefaultFloatMode ieee;
  return Printer().function(function);
}

}  // namespace tilewright::ir
