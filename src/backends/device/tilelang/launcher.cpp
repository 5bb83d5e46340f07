#include "backends/device/tilelang/launcher.h"

#include "interpreter/failure.h"
#include "support/dtype_table.h"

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

// The Python function that users call, in a module or around an export.
class Prototype {
 public:
  Prototype(const Function& function, const runtime::Signature& signature, Names& names)
      : name(names.fresh(signature.name)) {
    auto array = function.arguments.begin();
    for (const runtime::Parameter& parameter : signature.parameters) {
      if (parameter.kind == ParameterKind::Integer) {
        parameters.push_back(
            names.of(*as_symbol(*std::ranges::find(function.integers, parameter.slot, symbol_id))));
        continue;
      }
      parameters.push_back(names.of(*array++));
      if (parameter.kind == ParameterKind::Tensor) tensors_.push_back(string_literal(parameters.back()));
      if (parameter.written) written_.push_back(tensors_.back());
    }
  }

  void define(Python& out, const Python& body) const {
    out.line("@_launcher(DEVICE, tensors=", tuple(tensors_),
             written_.empty() ? "" : ", written=" + tuple(written_), ")");
    out.block(text("def ", name, "(", join(parameters), ")"), [&] { out.append(body); });
  }

  const std::string name;
  std::vector<std::string> parameters;

 private:
  std::vector<std::string> tensors_, written_;
};

std::string checked_scalar(ParameterKind kind, const std::string& name) {
  return text(kind == ParameterKind::Integer ? "_integer(" : "_real(", string_literal(name), ", ", name, ")");
}

class LauncherWriter : public HostWriter {
 public:
  LauncherWriter(const Module& module, const runtime::Signature& signature)
      : HostWriter(module, Syntax::Python, Names(is_reserved_in_python)),
        signature_(signature),
        failures_(function_.failures) {}

  Launcher write() && {
    const Prototype prototype(function_, signature_, names_);
    check_arguments(prototype.parameters);
    if (has_status()) out_.line("status, launches = _new_status(DEVICE, _STATUS_TYPE)");
    write_body();
    if (!function_.results.empty())
      out_.line("return ", join(function_.results, ", ", [&](const Value& x) { return names_.of(x); }));

    Python all;
    if (!used_failures_.empty() || has_status()) write_failures(all);
    prototype.define(all, out_);
    return {prototype.name, all.source(), std::move(stages_)};
  }

 private:
  void check_arguments(const std::vector<std::string>& parameters) {
    std::set<int> known;
    auto array = function_.arguments.begin();
    for (size_t p = 0; p < parameters.size(); ++p) {
      const std::string& name = parameters[p];
      const ParameterKind kind = signature_.parameters[p].kind;
      if (kind != ParameterKind::Tensor) {
        out_.line(name, " = ", checked_scalar(kind, name));
        array += kind == ParameterKind::Float ? 1 : 0;
        continue;
      }
      const Value& tensor = *array++;
      for (int d = 0; d < tensor->rank(); ++d) {
        const Atom* size = as_symbol(tensor->shape[d]);
        if (size != nullptr && known.insert(size->id).second)
          out_.line(names_.of(*size), " = _size(", name, ", ", d, ")");
      }
      out_.line("_expect(", string_literal(name), ", ", name, ", torch.", tensor->dtype, ", ",
                tuple(sizes(tensor)), ")");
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
      HostWriter::write(check);
    }
  }

  std::string item(const Value& array, const std::string& at) override {
    return text("int(", names_.of(array), at.empty() ? "" : "[" + at + "]", ")");
  }

  void copy_to_list(const Value& vector, const std::string& list) override {
    out_.line(list, " = ", names_.of(vector), ".tolist()");
  }

  void allocate(const Value& buffer) override {
    out_.line(names_.of(buffer), " = torch.empty(", tuple(sizes(buffer)), ", dtype=torch.", buffer->dtype,
              ", device=DEVICE)");
  }

  void clear(const Value& buffer) override { out_.line(names_.of(buffer), ".zero_()"); }
  void let(const std::string& name, const std::string& value) override { out_.line(name, " = ", value); }

  void launch(int number, const std::string& tasks, const Stage& stage) override {
    std::vector<std::string> arguments;
    for (const auto& [buffer, is_matrix, width, is_boxed] : stage.tensors) {
      const std::string& name = names_.of(buffer);
      arguments.push_back(is_matrix  ? text("_matrix(", name, width ? ", " + index(*width) : "", ")")
                          : is_boxed ? text("_not_empty(", name, ")")
                                     : name + (buffer->rank() == 0 ? ".view(1)" : ""));
    }
    for (const Index& symbol : stage.integers) {
      const bool is_safe = device_of(module_.target).has_threads || module_.ranges.fits(symbol);
      arguments.push_back(is_safe ? index(symbol)
                                  : text("_int32(", string_literal(index(symbol)), ", ", index(symbol), ")"));
    }
    for (const Value& x : stage.floats) arguments.push_back(names_.of(x));
    std::ranges::copy(stage.extras, std::back_inserter(arguments));
    if (stage.takes_status) arguments.emplace_back("status, next(launches)");
    out_.line("_launch(_stage", number, ", ", tasks, ", ", join(arguments), ")");
  }

  void fail(const Check& check) override {
    const std::string values = join(check.values, "", [&](const Index& x) { return ", " + index(x); });
    out_.line("raise _failure(_FAILURES[", check.failure, "]", values, ")");
  }

  void raise_reported() override { out_.line("_raise_reported(status, _FAILURES)"); }
  void leave_loop() override { out_.line("break"); }

  void when(const Index& condition, const Body& then, const Body& otherwise) override {
    out_.block("if " + positive(module_.ranges(condition), [&](const Index& side) { return index(side); }),
               then);
    if (otherwise) out_.block("else", otherwise);
  }

  void repeat(const Op& loop, const Body& body) override {
    if (loop.axes.empty()) return out_.block("while True", body);
    const Axis& axis = loop.axes[0];
    out_.block(text("for ", names_.of(*as_symbol(axis.var)), " in range(", index(axis.extent), ")"), body);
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

  const runtime::Signature& signature_;
  std::vector<Failure> failures_;
  Python out_{1};
};

}  // namespace

Launcher write_launcher(const Module& module, const runtime::Signature& signature) {
  return LauncherWriter(module, signature).write();
}

Launcher write_wrapper(const Module& module, const runtime::Signature& signature,
                       const std::string& library) {
  Names names(is_reserved_in_python);
  const Prototype prototype(module.function, signature, names);
  const auto type = [](DType dtype) {
    return text("torch.", dtype, ", ", +kDTypes[static_cast<size_t>(dtype)].dlpack_code);
  };
  std::vector<std::string> arguments;
  for (const runtime::Parameter& parameter : signature.parameters) {
    const std::string& name = prototype.parameters[arguments.size()];
    arguments.push_back(
        parameter.kind == ParameterKind::Tensor
            ? text("_tensor(", string_literal(name), ", ", name, ", ", type(parameter.dtype), ")")
            : text(parameter.kind == ParameterKind::Integer ? "ctypes.c_int64(" : "ctypes.c_double(",
                   checked_scalar(parameter.kind, name), ")"));
  }
  std::vector<std::string> results;
  results.reserve(module.function.results.size());
  for (const Value& result : module.function.results)
    results.push_back(text("(", type(result->dtype), ", ", result->rank(), ")"));
  Python body(1);
  body.line("return _call(");
  for (const std::string& part : {string_literal(library), tuple(arguments), tuple(results)})
    body.line("    ", part, ",");
  body.line(")");
  Python all;
  prototype.define(all, body);
  return {prototype.name, all.source()};
}

}  // namespace tilewright::tilelang
