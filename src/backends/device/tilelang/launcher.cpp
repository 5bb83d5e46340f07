#include "backends/device/tilelang/launcher.h"

#include <utility>

#include "interpreter/failure.h"

namespace tilewright::tilelang {
namespace {

using namespace ir;
using ParameterKind = runtime::Parameter::Kind;

// As str.format takes it.
std::string braces_doubled(std::string_view words) {
  std::string out;
  for (const char c : words) out.append(c == '{' || c == '}' ? 2 : 1, c);
  return out;
}

bool can_fail(const Op& op) {
  bool found = false;
  for (const Region& region : op.regions) {
    walk(region, [&](const Op& inner) {
      if (op.is<Launch>() ? inner.is<Check>() || inner.is<Validate>() : inner.is<Launch>() && can_fail(inner))
        found = true;
    });
  }
  return found;
}

class LauncherWriter {
 public:
  LauncherWriter(const Module& module, const runtime::Signature& signature)
      : module_(module), function_(module.function), signature_(signature), failures_(function_.failures) {}

  Launcher write() && {
    const std::string function = names_.fresh(signature_.name);
    std::vector<std::string> parameters;
    std::vector<std::string> tensors;
    std::vector<std::string> written;
    auto array = function_.arguments.begin();
    for (const runtime::Parameter& parameter : signature_.parameters) {
      if (parameter.kind == ParameterKind::Integer) {
        parameters.push_back(
            names_.of(*as_symbol(*std::ranges::find(function_.integers, parameter.slot, symbol_id))));
        continue;
      }
      parameters.push_back(names_.of(*array++));
      if (parameter.kind == ParameterKind::Tensor) tensors.push_back(string_literal(parameters.back()));
      if (parameter.written) written.push_back(tensors.back());
    }
    check_arguments(parameters);
    const bool has_status = std::ranges::any_of(function_.body.ops, can_fail);
    if (has_status) out_.line("status, launches = _new_status(DEVICE, _STATUS_TYPE)");
    copy_to_host(function_.body, false);
    region(function_.body);
    check_status();
    if (!function_.results.empty())
      out_.line("return ", join(function_.results, ", ", [&](const Value& x) { return names_.of(x); }));

    Python all;
    if (!used_failures_.empty() || has_status) write_failures(all);
    all.line("@_launcher(DEVICE, tensors=", tuple(tensors),
             written.empty() ? "" : ", written=" + tuple(written), ")");
    all.block(text("def ", function, "(", join(parameters), ")"), [&] { all.append(out_); });
    return {function, all.source(), std::move(stages_)};
  }

 private:
  std::string index(const Index& x) {
    return format(module_.ranges(x), Syntax::Python, [&](const Atom& atom) {
      if (!atom.array)
        return function_.workers && atom.id == symbol_id(*function_.workers) ? text(module_.target.cores)
                                                                             : names_.of(atom);
      const std::string at = join(atom.operands, ", ", [&](const Index& i) { return index(i); });
      const auto list = on_host_.find(atom.array);
      if (list != on_host_.end()) return text(list->second, "[", at, "]");
      return text("int(", names_.of(atom.array), at.empty() ? "" : "[" + at + "]", ")");
    });
  }
  std::string condition(const Index& x) {
    return positive(module_.ranges(x), [&](const Index& side) { return index(side); });
  }
  std::string shape(const Value& array) {
    std::vector<std::string> sizes;
    for (const Index& size : array->shape) sizes.push_back(index(size));
    return tuple(sizes);
  }

  void check_arguments(const std::vector<std::string>& parameters) {
    std::set<int> known;
    auto array = function_.arguments.begin();
    for (size_t p = 0; p < parameters.size(); ++p) {
      const std::string& name = parameters[p];
      const ParameterKind kind = signature_.parameters[p].kind;
      if (kind != ParameterKind::Tensor) {
        out_.line(name, " = ", kind == ParameterKind::Integer ? "_integer(" : "_real(", string_literal(name),
                  ", ", name, ")");
        array += kind == ParameterKind::Float ? 1 : 0;
        continue;
      }
      const Value& tensor = *array++;
      for (int d = 0; d < tensor->rank(); ++d) {
        const Atom* size = as_symbol(tensor->shape[d]);
        if (size != nullptr && known.insert(size->id).second)
          out_.line(names_.of(*size), " = _size(", name, ", ", d, ")");
      }
      out_.line("_expect(", string_literal(name), ", ", name, ", torch.", tensor->dtype, ", ", shape(tensor),
                ")");
    }
    for (const Requirement& requirement : function_.requirements) {
      Check check{requirement.at_most_zero, length(failures_), {}};
      Failure& failure = failures_.emplace_back(Failure{.location = requirement.location});
      for (const auto& part : requirement.message) {
        if (const auto* words = std::get_if<std::string>(&part)) {
          failure.message.emplace_back(*words);
        } else {
          failure.message.emplace_back(length(check.values));
          check.values.push_back(std::get<Index>(part));
        }
      }
      write(check);
    }
  }

  // Each read of the device's memory waits for it, so a vector that a loop reads comes over whole.
  void copy_to_host(const Region& region, bool in_loop) {
    for (const Op& op : region.ops) {
      if (op.is<Launch>()) continue;
      for (const Value& array : in_loop ? arrays_read(op) : std::vector<Value>{}) {
        if (array->rank() != 1 || !contains(function_.arguments, array) || is_written(array) ||
            on_host_.contains(array))
          continue;
        on_host_[array] = names_.fresh(names_.of(array) + "_list");
        out_.line(on_host_[array], " = ", names_.of(array), ".tolist()");
      }
      for (const Region& inner : op.regions) copy_to_host(inner, in_loop || op.is<Loop>());
    }
  }

  [[nodiscard]] bool is_written(const Value& array) const {
    return std::ranges::any_of(function_.body.ops,
                               [&](const Op& op) { return effects_of(op).writes.contains(array); });
  }

  void check_status() {
    if (std::exchange(is_unchecked_, false)) out_.line("_raise_reported(status, _FAILURES)");
  }

  void write(const Check& check) {
    const std::string fails = condition(check.at_most_zero);
    if (fails == "False") return;
    used_failures_.insert(check.failure);
    out_.block("if " + fails, [&] {
      if (is_unchecked_) out_.line("_raise_reported(status, _FAILURES)");
      const std::string values = join(check.values, "", [&](const Index& x) { return ", " + index(x); });
      out_.line("raise _failure(_FAILURES[", check.failure, "]", values, ")");
    });
  }

  void launch(const Op& op) {
    const int number = length(stages_) + 1;
    const bool has_threads = device_of(module_.target).has_threads;
    Stage stage = (has_threads ? write_for_threads : write_for_cores)(module_, op, number, is_unchecked_);
    std::vector<std::string> arguments;
    for (const auto& [buffer, is_matrix, width] : stage.tensors) {
      const std::string& name = names_.of(buffer);
      arguments.push_back(is_matrix ? text("_matrix(", name, width ? ", " + index(*width) : "", ")")
                                    : name + (buffer->rank() == 0 ? ".view(1)" : ""));
    }
    for (const Index& symbol : stage.integers) {
      const bool is_safe = has_threads || module_.ranges.fits(symbol);
      arguments.push_back(is_safe ? index(symbol)
                                  : text("_int32(", string_literal(index(symbol)), ", ", index(symbol), ")"));
    }
    for (const Value& x : stage.floats) arguments.push_back(names_.of(x));
    std::ranges::copy(stage.extras, std::back_inserter(arguments));
    out_.line("_launch(_stage", number, ", ", index(product(op.result_shape())), ", ", join(arguments), ")");
    stages_.push_back(std::move(stage.source));
    if (!stage.can_fail) return;
    is_unchecked_ = true;
    walk(op.regions[0], [&](const Op& inner) {
      if (const auto* check = inner.as<Check>()) used_failures_.insert(check->failure);
      if (const auto* validate = inner.as<Validate>()) used_failures_.insert(validate->failure);
    });
  }

  // What a launch reports in one iteration of a loop, or in one branch, stays unchecked after it.
  void nested(const std::string& head, const Op& op, const Region& body) {
    const bool before = is_unchecked_ || (op.is<Loop>() && can_fail(op));
    is_unchecked_ = before;
    out_.block(head, [&] { region(body); });
    is_unchecked_ = is_unchecked_ || before;
  }

  void region(const Region& body) {
    for (const Op& op : body.ops) operation(op);
  }

  void operation(const Op& op) {
    const std::vector<Value> read = op.is<Launch>() ? std::vector<Value>{} : arrays_read(op);
    if (std::ranges::any_of(read, [&](const Value& array) { return !on_host_.contains(array); }))
      check_status();
    if (op.is<Launch>()) {
      launch(op);
    } else if (op.is<Alloc>()) {
      const Value& buffer = op.results[0];
      out_.line(names_.of(buffer), " = torch.empty(", shape(buffer), ", dtype=torch.", buffer->dtype,
                ", device=DEVICE)");
    } else if (const auto* store = op.as<Store>()) {  // the counters of a split
      out_.line(names_.of(store->target.value), ".zero_()");
    } else if (const auto* let = op.as<Let>()) {
      const std::string value = index(let->value);
      if (!module_.ranges(let->symbol).constant())
        out_.line(names_.of(*as_symbol(let->symbol)), " = ", value);
    } else if (const auto* check = op.as<Check>()) {
      write(*check);
    } else if (const auto* exit = op.as<Break>()) {
      out_.block("if " + condition(exit->condition), [&] { out_.line("break"); });
    } else if (const auto* branch = op.as<If>()) {
      nested("if " + condition(branch->condition), op, op.regions[0]);
      if (!op.regions[1].ops.empty()) nested("else", op, op.regions[1]);
    } else if (op.axes.empty()) {
      nested("while True", op, op.regions[0]);
    } else {
      nested(text("for ", names_.of(*as_symbol(op.axes[0].var)), " in range(", index(op.axes[0].extent), ")"),
             op, op.regions[0]);
    }
  }

  void write_failures(Python& out) const {
    out.line("_FAILURES = {");
    for (const int number : used_failures_) {
      const Failure& failure = failures_[number];
      const auto show = Match{[](const std::string& words) { return braces_doubled(words); },
                              [](int position) { return text("{", position, "}"); }};
      const std::string message =
          join(failure.message, "", [&](const auto& part) { return std::visit(show, part); });
      out.line("    ", number, ": (", failure.is_index_error ? "IndexError" : "ValueError", ", ",
               string_literal(message + braces_doubled(suffix(failure.location))), "),");
    }
    out.line("}\n\n");
  }

  const Module& module_;
  const Function& function_;
  const runtime::Signature& signature_;
  std::vector<Failure> failures_;
  Names names_{is_reserved_in_python};
  Python out_{1};
  std::vector<std::string> stages_;
  std::map<Value, std::string> on_host_;
  std::set<int> used_failures_;
  bool is_unchecked_ = false;  // a launch may have reported a failure that the host has not looked for
};

}  // namespace

Launcher write_launcher(const Module& module, const runtime::Signature& signature) {
  return LauncherWriter(module, signature).write();
}

}  // namespace tilewright::tilelang
