#include "backends/device/tilelang/points.h"

#include "backends/device/tilelang/wide_accesses.h"
#include "ir/access.h"

namespace tilewright::tilelang {

using namespace ir;

void PointWriter::parallel(const std::function<void()>& body, bool is_private) {
  if (nest_.axes.empty() && is_private) return body();
  if (nest_.axes.empty()) return block("for _ in T.Parallel(1)", body);
  const std::string layout = layouts_.of(nest_.sizes);
  block(text("for ", join(nest_.axes, ", ", [&](int a) { return name(op_->axes[a].var); }), " in ",
             layout.empty() ? text("T.Parallel(", join(nest_.sizes), ")") : layout),
        body);
}

PointWriter::Conditions PointWriter::valid(const std::function<bool(const Axis&)>& matters) {
  Conditions all;
  for (size_t i = 0; op_ != nullptr && i < nest_.axes.size(); ++i) {
    const Axis& axis = op_->axes[nest_.axes[i]];
    const bool is_whole = contains(whole_extents_, axis.extent) && capacity(axis) == nest_.sizes[i];
    if (axis.extent == nest_.sizes[i] || is_whole || !matters(axis)) continue;
    // TileLang can then see that the items of a vector are all valid, or none.
    const bool is_along_vectors = i + 1 == nest_.axes.size() && !axis.extent.constant();
    const int64_t run = is_along_vectors ? known_factor(axis.extent, placement_.task, kWidestAccess) : 1;
    all.push_back(run == 1 ? text(name(axis.var), " < ", index(axis.extent))
                           : text(name(axis.var), " // ", run, " * ", run, " < ", index(axis.extent)));
  }
  return all;
}

std::string PointWriter::point() {
  return text("[", join(nest_.axes, ", ", [&](int a) { return name(op_->axes[a].var); }), "]");
}

// As on a CPU, a product and a sum are one instruction only in a sum or an update in place.
Code PointWriter::value(const Expr& expr) {
  const auto* reduce = op_->as<Reduce>();
  const auto is_updated = [&](const Element* x) { return name(x->value) == name(destination(*op_).value); };
  const auto* root = std::get_if<Apply>(&expr.nodes.back().what);
  const bool updates =
      root != nullptr && root->fn == Fn::Add && std::ranges::any_of(expr.elements(), is_updated);
  return BlockWriter::value(expr, {.relaxed = op_->relaxed && op_->is<Map>(),
                                   .contracts = reduce != nullptr ? reduce->combine == Fn::Add : updates});
}

std::string PointWriter::in_registers(const std::string& hint, DType dtype,
                                      const std::function<Code()>& compute) {
  const std::string tile = names_.fresh(hint);
  allocate(tile, nest_.axes.empty() ? "local" : "fragment", nest_.sizes, dtype);
  std::string own = tile + (nest_.axes.empty() ? "[0]" : point());
  parallel(
      [&] {
        const Code code = compute();
        out_.line(own, " = ", code.text);
      },
      true);
  return own;
}

bool PointWriter::is_narrow(const Element& element) const {
  return placement_.products.empty() && item_size(element.value->dtype) <= 2 &&
         nest_.points() > placement_.threads && run_length(element, *op_, nest_, placement_) > 1 &&
         is_done_item_by_item(op_->operands[0], op_->relaxed);
}

// A load that shares a branch with its use is waited for before the next one starts.
void PointWriter::load_apart() {
  if (!placement_.products.empty() || nest_.points() <= placement_.threads) return;
  const bool has_tail = !valid([](const Axis&) { return true; }).empty();
  const bool is_copy = op_->operands[0].nodes.size() == 1 && op_->is<Map>() && is_private(op_->results[0]);
  for (const Element* element : op_->operands[0].elements()) {
    if (is_copy || placement_.find(element->value) != nullptr || module_.floats.contains(element->value) ||
        !(has_tail || is_narrow(*element) || !guards(*element).empty()))
      continue;
    const Expr loaded = read(*element);
    device::Nest own;
    for (size_t i = 0; i < nest_.axes.size(); ++i) {
      if (!loaded.depends_on(op_->axes[nest_.axes[i]].var)) continue;
      own.axes.push_back(nest_.axes[i]);
      own.sizes.push_back(nest_.sizes[i]);
    }
    // TileLang is sure to work out the layout of a vector from a loop's, but not that of a matrix.
    const device::Nest whole = nest_;
    if (own.axes.size() < 2) nest_ = own;
    const std::string item = in_registers(name(element->value) + "_items", element->value->dtype,
                                          [&] { return BlockWriter::value(loaded); });
    loaded_.emplace_back(*element, item);
    nest_ = whole;
  }
}

Code PointWriter::load(const Element& element) {
  const auto is_same = [&](const auto& x) {
    return x.first.value == element.value && x.first.at == element.at;
  };
  const auto found = std::ranges::find_if(loaded_, is_same);
  return found != loaded_.end() ? Code{found->second} : BlockWriter::load(element);
}

PointWriter::Conditions PointWriter::read_conditions(const Element& element) {
  Conditions all;
  if (!is_guarded_ &&
      (placement_.find(element.value) == nullptr || !placement_.loops_of(element, *op_, nest_)))
    all = valid([&](const Axis& axis) { return read(element).depends_on(axis.var); });
  std::ranges::move(presences(element.at), std::back_inserter(all));
  return all;
}

PointWriter::Conditions PointWriter::read_conditions(const Iota& position) {
  const auto is_looked_up = [&](const Axis& axis) {
    bool found = false;
    for_each_lookup(position.index,
                    [&](const Atom& atom) { found = found || read(looked_up(atom)).depends_on(axis.var); });
    return found;
  };
  Conditions all = is_guarded_ ? Conditions{} : valid(is_looked_up);
  std::ranges::move(presences({position.index}), std::back_inserter(all));
  return all;
}

}  // namespace tilewright::tilelang
