#include "backends/device/tilelang/launcher.h"

namespace tilewright::tilelang {
namespace {

using namespace ir;

// The headers that this code includes define many macros, but none whose name ends in an underscore.
bool may_be_macro(const std::string& name) { return !name.ends_with('_'); }

class CudaLauncherWriter : public HostWriter {
 public:
  explicit CudaLauncherWriter(const Module& module) : HostWriter(module, Syntax::Cpp, Names(may_be_macro)) {}

  Launcher write(const runtime::Signature& signature) && {
    block("void run(cuda::Call& call)", [&] {
      std::set<int> slots;
      for (const runtime::Parameter& parameter : signature.parameters) {
        slots.insert(parameter.slot);
        for (const runtime::Dimension& dim : parameter.dims) slots.insert(dim.size_slot);
      }
      for (const Index& symbol : function_.integers) {
        if (slots.contains(symbol_id(symbol)))
          let(names_.of(*as_symbol(symbol)), text("call.slot(", symbol_id(symbol), ")"));
      }
      int position = 0;
      for (const Value& argument : function_.arguments) bind(argument, position++);
      write_body();
    });
    return {"run", std::move(source_), std::move(stages_)};
  }

 private:
  template <class... Parts>
  void line(const Parts&... parts) {
    source_ += text(std::string(2 * depth_, ' '), parts..., "\n");
  }
  void block(const std::string& head, const Body& body) {
    line(head, " {");
    ++depth_;
    body();
    --depth_;
    line("}");
  }

  std::string layout(const Value& buffer) {
    return text(item_size(buffer->dtype), ", {", join(sizes(buffer)), "}");
  }

  void bind(const Value& given, int position) {
    if (module_.floats.contains(given))
      return line("const double ", names_.of(given), " = call.real(", position, ");");
    line("const cuda::Buffer ", names_.of(given), " = call.given(", position, ", ", layout(given), ");");
  }

  static std::string c_type(DType dtype) { return dtype == DType::Bool ? "uint8_t" : text(dtype, "_t"); }

  std::string item(const Value& array, const std::string& at) override {
    return text("call.item<", c_type(array->dtype), ">(", names_.of(array), ", {", at, "})");
  }

  void copy_to_list(const Value& vector, const std::string& list) override {
    line("const auto ", list, " = call.list<", c_type(vector->dtype), ">(", names_.of(vector), ");");
  }

  void allocate(const Value& buffer) override {
    const auto result = std::ranges::find(function_.results, buffer);
    if (result != function_.results.end())
      return bind(buffer, length(function_.arguments) + static_cast<int>(result - function_.results.begin()));
    line("const cuda::Workspace ", names_.of(buffer), " = call.allocate(", layout(buffer), ");");
  }

  void clear(const Value& buffer) override { line("call.clear(", names_.of(buffer), ");"); }

  void let(const std::string& name, const std::string& value) override {
    line("[[maybe_unused]] const int64_t ", name, " = ", value, ";");
  }

  void launch(int number, const std::string& tasks, const Stage& stage) override {
    std::vector<std::string> arguments;
    arguments.reserve(stage.tensors.size() + stage.integers.size() + stage.floats.size() + 1);
    for (const Stage::Tensor& tensor : stage.tensors) arguments.push_back(names_.of(tensor.buffer));
    for (const Index& symbol : stage.integers) arguments.push_back(text("int64_t{", index(symbol), "}"));
    for (const Value& x : stage.floats) arguments.push_back(names_.of(x));
    if (stage.takes_status) arguments.emplace_back("call.status(), call.next_launch()");
    line("call.launch(stage", number, ", ", tasks, ", {", join(arguments), "});");
  }

  void fail(const Check& check) override {
    line("throw Failure{", check.failure, ", {",
         join(check.values, ", ", [&](const Index& x) { return index(x); }), "}};");
  }

  void raise_reported() override { line("call.raise_reported();"); }
  void leave_loop() override { line("break;"); }

  void when(const Index& condition, const Body& then, const Body& otherwise) override {
    block(text("if (", index(condition), " > 0)"), then);
    if (otherwise) block("else", otherwise);
  }

  void repeat(const Op& loop, const Body& body) override {
    if (loop.axes.empty()) return block("while (true)", body);
    const std::string var = names_.of(*as_symbol(loop.axes[0].var));
    block(text("for (int64_t ", var, " = 0; ", var, " < ", index(loop.axes[0].extent), "; ++", var, ")"),
          body);
  }

  std::string source_;
  size_t depth_ = 0;
};

}  // namespace

Launcher write_cuda_launcher(const Module& module, const runtime::Signature& signature) {
  return CudaLauncherWriter(module).write(signature);
}

}  // namespace tilewright::tilelang
