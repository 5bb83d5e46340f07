#include "ir/verify.h"

#include "frontend/harness.h"
#include "ir/print.h"

namespace tilewright::ir {
namespace {

// x[i] = -x[i]
Function negation() {
  Function f{.name = "negate"};
  const Value x = f.arguments.emplace_back(f.new_buffer("x", DType::Float32, {4}));
  const Axis i = f.new_axis("i", 4);
  ExprBuilder builder;
  const Expr value = builder.finish(builder.apply(Fn::Neg, {builder.element({x, {i.var}})}));
  f.body.ops.push_back({.kind = Store{{x, {i.var}}}, .axes = {i}, .operands = {value}});
  return f;
}

TEST(Print, ShowsAxesAndIndices) {
  EXPECT_EQ(print(negation()).text,
            "kernel negate(%x: float32[4]) {\n  store %x[i] (i < 4) { neg(%x[i]) }\n}\n");
}

TEST(Verify, RefusesAStoreThatReadsWhatItOverwrites) {
  Function f = negation();
  verify(f, "the test");
  Op& store = f.body.ops[0];
  std::get<Store>(store.kind).target.at = {3 - store.axes[0].var};
  EXPECT_REFUSED(InternalError, verify(f, "the test"),
                 "the test gave invalid IR: it reads what it overwrites");
}

TEST(Verify, RefusesASymbolOutOfScope) {
  Function f = negation();
  f.body.ops[0].axes[0].extent = f.new_symbol("stray");
  EXPECT_REFUSED(InternalError, verify(f, "the test"), "stray is not in scope");
}

TEST(Verify, RefusesAWrongType) {
  Function f = negation();
  f.body.ops[0].operands[0].nodes.back().dtype = DType::Int32;
  EXPECT_REFUSED(InternalError, verify(f, "the test"), "ill-typed");
}

}  // namespace
}  // namespace tilewright::ir
