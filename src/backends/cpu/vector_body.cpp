#include "backends/cpu/vector_body.h"

#include "ir/access.h"

namespace tilewright::cpu {

using namespace ir;

namespace {

// This symbol is temporary, so it uses an id that no function allocates.
Index lane_symbol() { return make_symbol(-2, "lane", kNonNegative); }

// If `node` converts a one-byte number to bfloat16, which is exact: the node of that number. Otherwise -1.
int widened_byte(const Expr& expr, const Node& node) {
  const auto source = [&](const Node& converted) {
    const auto* apply = std::get_if<Apply>(&converted.what);
    return apply != nullptr && apply->fn == Fn::Convert ? apply->operands[0] : -1;
  };
  const int wide = node.dtype == DType::BFloat16 ? source(node) : -1;
  const int byte = wide < 0 ? -1 : source(expr.nodes[wide]);
  return byte >= 0 && item_size(expr.nodes[byte].dtype) == 1 && expr.nodes[byte].dtype != DType::Bool ? byte
                                                                                                      : -1;
}

// The float products that only one addition reads. Each becomes a fused multiply-add.
std::vector<bool> fused_products(const Expr& expr, const std::vector<int>& uses, VectorBody::Use use) {
  const auto applies = [&](int node, Fn fn) {
    const auto* apply = std::get_if<Apply>(&expr.nodes[node].what);
    return apply != nullptr && apply->fn == fn && is_float(expr.nodes[node].dtype) ? apply : nullptr;
  };
  std::vector<bool> fused(expr.nodes.size());
  for (int node = 0; node < length(expr.nodes) && use == VectorBody::Use::Update; ++node) {
    const Apply* sum = applies(node, Fn::Add);
    if (sum == nullptr) continue;
    const auto term =
        std::ranges::find_if(sum->used(), [&](int n) { return applies(n, Fn::Mul) && uses[n] == 1; });
    if (term != sum->used().end()) fused[*term] = true;
  }
  fused.back() = use == VectorBody::Use::Summed && applies(length(expr.nodes) - 1, Fn::Mul) != nullptr;
  return fused;
}

}  // namespace

std::optional<Index> VectorBody::stride(const Element& element) const {
  return var_ ? stride_in_vector(element, *var_, lanes_) : Index(0);
}

Substitution VectorBody::at_lane() const {
  Substitution shift;
  if (var_) shift.set(*var_, *var_ + lane_symbol());
  return shift;
}

std::string VectorBody::lane_lambda(const std::string& result) {
  return text("[&](tl::index ", out_.index(lane_symbol()), ") { return ", result, "; }");
}

bool VectorBody::vary(const std::vector<Index>& indices) const {
  return var_ && std::ranges::any_of(indices, [&](const Index& index) { return depends_on(index, *var_); });
}

std::string VectorBody::unless_absent(const std::vector<Index>& guards, const std::string& code,
                                      const std::string& otherwise) {
  return guards.empty() ? code : text("(", out_.present(guards), " ? ", code, " : ", otherwise, ")");
}

std::string VectorBody::load(const Element& element) {
  if (const auto kept = registers_.find(element.value); kept != registers_.end()) return kept->second;
  const std::string nothing = type_name(element.value->dtype) + "{}";
  const std::optional<Index> step = stride(element);
  if (!step || vary(guards(element))) {
    const Element each{element.value, at_lane()(element.at)};
    return text("tl::load_each(lanes, ", lane_lambda(unless_absent(guards(each), out_.item(each), nothing)),
                ")");
  }
  const std::string code =
      *step == 0   ? text("tl::splat(", out_.item(element), ", lanes)")
      : *step == 1 ? text("tl::load(", out_.pointer(element), ", lanes)")
                   : text("tl::load_strided(", out_.pointer(element), ", ", out_.extent(*step), ", lanes)");
  return unless_absent(guards(element), code, text("tl::splat(", nothing, ", lanes)"));
}

void VectorBody::store(const Element& target, const std::string& vector) {
  const std::optional<Index> step = stride(target);
  const std::vector<Index> needed = guards(target);
  // The target does not move along an axis of one point, or where a lookup repeats.
  if (!step || vary(needed) || (*step == 0 && var_)) {
    const Element each{target.value, at_lane()(target.at)};
    return out_.line(needed.empty() ? "tl::store_each(" : "tl::store_present(", vector, ", lanes, ",
                     lane_lambda(unless_absent(guards(each), out_.pointer(each), "nullptr")), ");");
  }
  const std::string guard = needed.empty() ? "" : text("if (", out_.present(needed), ") ");
  if (*step == 0 || *step == 1)
    return out_.line(guard, "tl::store(", out_.pointer(target), ", ", vector, ", lanes);");
  out_.line(guard, "tl::store_strided(", out_.pointer(target), ", ", out_.extent(*step), ", ", vector,
            ", lanes);");
}

std::string VectorBody::positions(const Index& index, DType dtype) {
  const auto typed = [&](const Index& x) {
    return text("static_cast<", type_name(dtype), ">(", unless_absent(guards(x), out_.index(x), "0"), ")");
  };
  const std::optional<Index> step = var_ ? slope(index, *var_) : Index(0);
  if (step == Index(0)) return text("tl::splat(", typed(index), ", lanes)");
  if (!step || !guards(index).empty())
    return text("tl::load_each(lanes, ", lane_lambda(typed(at_lane()(index))), ")");
  return text(dtype == DType::Int32 ? "tl::iota32(" : "tl::iota(", out_.index(index), ", ", out_.index(*step),
              ", lanes)");
}

std::string VectorBody::bind(const std::string& hint, const std::string& vector) {
  std::string name = out_.names.fresh(hint);
  out_.line("const auto ", name, " = ", vector, ";");
  return name;
}

const std::string& VectorBody::keep(const Value& tile, const std::string& vector) {
  return registers_[tile] = bind(tile->name.empty() ? "v" : tile->name + "_v", vector);
}

std::string VectorBody::evaluate(const Expr& expr, Use use) {
  constexpr size_t kLongestOperand = 60;
  const std::vector<int> uses = expr.use_counts();
  const std::vector<bool> fused = fused_products(expr, uses, use);
  std::vector<std::string> texts;
  for (const Node& node : expr.nodes) {
    std::string code =
        std::visit(Match{
                       [&](const Scalar& x) { return text("tl::splat(", literal(x), ", lanes)"); },
                       [&](const Iota& x) { return positions(x.index, node.dtype); },
                       [&](const Element& x) { return load(x); },
                       [&](const Apply& x) {
                         if (const int byte = widened_byte(expr, node); byte >= 0)
                           return text("tl::convert<tl::bf16>(", texts[byte], ")");
                         const bool retypes = x.fn == Fn::Convert || x.fn == Fn::Bitcast;
                         return text("tl::", fused[texts.size()] ? "product" : info(x.fn).name,
                                     retypes ? "<" + type_name(node.dtype) + ">" : "", "(",
                                     join(x.used(), ", ", [&](int operand) { return texts[operand]; }), ")");
                       },
                   },
                   node.what);
    const int used = uses[texts.size()];
    if ((used > 1 && code.ends_with(')')) || (used == 1 && code.size() > kLongestOperand))
      code = bind("v", code);
    texts.push_back(std::move(code));
  }
  return texts.back();
}

}  // namespace tilewright::cpu
