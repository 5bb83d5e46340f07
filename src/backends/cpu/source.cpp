#include "backends/cpu/source.h"

#include <cmath>

#include "backends/reserved.h"
#include "ir/access.h"

namespace tilewright::cpu {

using namespace ir;

// Pieces have the names that start with run_ and do not end with an underscore.
Source::Source(Module& module)
    : names([](const std::string& name) {
        return is_reserved(name) || name == "graph" || name == "layer_frame" || name.starts_with("run_");
      }),
      module_(module) {}

std::string Source::number(int64_t value, std::string_view hint) {
  if (!names.is_outer) return std::to_string(value);
  return imports.emplace_back(Import{names.lasting(std::string(hint)), -1, value, hint}).name;
}

std::string Source::stage(int64_t value) {
  const auto first = std::ranges::find(imports, "stage", &Import::hint);
  if (first == imports.end()) return number(value, "stage");
  return value == first->number ? first->name : text(first->name, " + ", value - first->number);
}

std::string Source::piece(int position) {
  const std::string& own = module_.pieces[position].name;
  if (!names.is_outer) return own;
  const auto known = std::ranges::find(imports, position, &Import::piece);
  if (known != imports.end()) return known->name;
  return imports.emplace_back(Import{names.anonymous ? names.lasting(own) : own, position}).name;
}

std::string Source::routine(const std::string& key, const std::string& hint, const std::string& type,
                            const std::function<Listing(const std::string&)>& define) {
  auto [known, is_new] = module_.contents.try_emplace(key);
  if (is_new) known->second = define("piece").text;
  return piece(module_.add(known->second, [&] {
    const std::string name = module_.new_name(hint);
    return Piece{.name = name, .type = type, .definition = define(name), .effort = 0.7};
  }));
}

void Source::write(const std::string& content) {
  if (!content.empty()) listing_.text += std::string(2 * depth_, ' ') + content;
  listing_.text += '\n';
  listing_.lines.push_back(origin);
}

void Source::block(const std::string& head, const std::function<void()>& body, std::string_view tail) {
  line(head, head.empty() ? "{" : " {");
  ++depth_;
  {
    const Names::Scope scope(names);
    Formulas outer = formulas;
    body();
    formulas = std::move(outer);
  }
  --depth_;
  line("}", tail);
}

std::string comment(std::string_view content) {
  std::string safe(content);
  // A line break would end the comment, and a backslash at its end would swallow the next line.
  std::ranges::replace_if(safe, [](char c) { return c < ' ' || c > '~' || c == '\\'; }, '_');
  return "// " + safe;
}

std::string Source::index(const Index& x) {
  return format(
      x, Syntax::Cpp,
      [&](const Atom& atom) {
        if (!atom.array) return names.of(atom);
        const auto known = hoisted_.find(lookup(looked_up(atom), {}));
        return known != hoisted_.end() ? known->second : text("tl::at(", item(looked_up(atom)), ")");
      },
      formulas);
}

std::string Source::once(const Index& x) {
  if (x.constant() || as_symbol(x) != nullptr || has_lookup(x)) return index(x);
  if (const auto known = formulas.find(x); known != formulas.end()) return known->second;
  bind_parts(x);
  if (const auto known = formulas.find(x); known != formulas.end()) return known->second;
  return bind(x);
}

const std::string& Source::bind(const Index& x) {
  std::string name = names.fresh("n");
  line("const tl::index ", name, " = ", index(x), ";");
  return formulas[x] = std::move(name);
}

void Source::bind_parts(const Index& x) {
  for (const Term& term : terms(x)) {
    const Index part = from_term({term.atom, 1});
    if (term.atom->kind == Atom::Kind::Symbol || formulas.contains(part)) continue;
    for (const Index& operand : term.atom->operands) bind_parts(operand);
    if (term.atom->kind != Atom::Kind::Product) bind(part);
  }
}

void Source::hoist(std::span<const Op> ops, const Index& var, const std::function<void()>& body) {
  const auto stands_still = [&](const Element& element) {
    const auto changes = [&](const Op& op) {
      return contains(op.results, element.value) ||
             (op.is<Store>() && destination(op).value == element.value);
    };
    return !read(element).depends_on(var) && guards(element).empty() && std::ranges::none_of(ops, changes);
  };
  const auto name_for = [&](const Value& array) {
    return names.fresh(array->name.empty() ? "item" : array->name + "_item");
  };
  for (const Op& op : ops) {
    for_each_index(op, [&](const Index& outer) {
      for_each_lookup(outer, [&](const Atom& atom) {
        const Index value = lookup(looked_up(atom), {});
        if (hoisted_.contains(value) || !stands_still(looked_up(atom))) return;
        const std::string name = name_for(atom.array);
        line("const tl::index ", name, " = ", index(value), ";");
        hoisted_[value] = name;
      });
    });
    for (const Element* element : op.elements()) {
      if (!stands_still(*element) ||
          std::ranges::count(items_, *element, &std::pair<Element, std::string>::first) > 0)
        continue;
      const std::string name = name_for(element->value);
      line("const auto ", name, " = ", item(*element), ";");
      items_.emplace_back(*element, name);
    }
  }
  body();
  hoisted_.clear();
  items_.clear();
}

std::string Source::extent(const Index& x) { return x.constant() ? "tl::fixed<" + index(x) + ">" : index(x); }

std::string Source::loop_head(const Axis& axis) {
  const std::string var = index(axis.var);
  return text("for (tl::index ", var, " = 0; ", var, " < ", index(axis.extent), "; ++", var, ")");
}

std::string Source::present(const std::vector<Index>& guards) {
  return join(guards, " && ", [&](const Index& guard) { return index(guard) + " >= 0"; });
}

// Run-time strides stay factored out, as a person would write them.
std::string Source::offset(const Element& element) {
  std::vector<std::string> parts;
  Index rest;
  const bool is_outer = names.is_outer && names.is_outer(element.value->id);
  for (size_t d = is_outer ? fixed.of(element.value).size() : 0; d < element.at.size(); ++d) {
    const Index& stride = element.value->strides[d];
    if (as_symbol(stride) != nullptr && terms(element.at[d]).size() > 1) {
      parts.push_back(text("(", index(element.at[d]), ") * ", index(stride)));
    } else {
      rest = rest + element.at[d] * stride;
    }
  }
  if (rest != 0 || parts.empty()) parts.push_back(index(rest));
  return join(parts, " + ");
}

std::string Source::pointer(const Element& element) {
  const std::string& base = names.of(element.value);
  const std::string at = offset(element);
  return at == "0" ? base : text("&", base, "[", at, "]");
}

std::string Source::item(const Element& element) {
  for (const auto& [known, name] : items_) {
    if (known == element) return name;
  }
  return text(names.of(element.value), "[", offset(element), "]");
}

std::string type_name(DType dtype) { return text("tl::", traits(dtype).tilelib_name); }

std::string literal(Scalar value) {
  const DType dtype = value.dtype;
  const std::string type = type_name(dtype);
  if (is_storage(dtype) || dtype == DType::Bool) return text(type, "{0x", std::hex, value.bits, "}");
  if (is_float(dtype) ? !std::isfinite(to_double(value)) : value == lowest(DType::Int64)) {
    return text("__builtin_bit_cast(", type, ", 0x", std::hex, value.bits,
                item_size(dtype) == 8 ? "ULL)" : "U)");
  }
  if (is_float(dtype)) return text(std::hexfloat, to_double(value), dtype == DType::Float32 ? "f" : "");
  return text(type, "{", to_integer(value), "}");
}

}  // namespace tilewright::cpu
