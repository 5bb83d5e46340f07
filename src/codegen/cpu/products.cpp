#include "codegen/cpu/products.h"

#include "codegen/cpu/nest.h"
#include "ir/access.h"

namespace tilewright::cpu {
namespace {

using namespace ir;

// Arithmetic, in cycles a vector, up to which an epilogue is worth a copy for each register of a tile.
constexpr double kLightEpilogue = 12;

class ProductEmitter : Nest {
 public:
  using Nest::Nest;

  void run() {
    const Op& op = ops_[0];
    if (is_pack(op)) return pack(op);
    const auto emit = [&](const std::string& more) {
      is_dot_products(op) ? dot_products(op, more) : matmul(op, more);
    };
    task_.lookahead.contains(chain_.data()) ? out_.block("", [&] { emit(fetchers(op)); }) : emit("");
  }

 private:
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
};

}  // namespace

void emit_product(Source& out, std::span<const Op> chain, const Task& task, const Target& target) {
  ProductEmitter(out, chain, task, target).run();
}

}  // namespace tilewright::cpu
