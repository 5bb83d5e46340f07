#include "passes/pipeline.h"

#include "ir/calls.h"
#include "ir/verify.h"
#include "passes/backend.h"
#include "passes/cut_layers.h"
#include "passes/decode_products.h"
#include "passes/drop_checks.h"
#include "passes/inline_maps.h"
#include "passes/join_paddings.h"
#include "passes/limit_operations.h"
#include "passes/make_dense.h"
#include "passes/online_softmax.h"
#include "passes/read_tables.h"
#include "passes/separate_picks.h"
#include "passes/separate_short_iterations.h"
#include "passes/simplify.h"
#include "passes/sort_in_passes.h"
#include "passes/split_concats.h"
#include "passes/split_loops.h"
#include "passes/split_scans.h"
#include "passes/tile_and_fuse.h"
#include "passes/update_in_place.h"
#include "support/float_mode.h"
#include "support/interrupt.h"

namespace tilewright::passes {

ir::Function lower(ir::Function function, const Target& target, const Options& options) {
  const DefaultFloatMode ieee;
  const Backend& backend = *target.backend;
  const auto done = [&](std::string_view pass) {
    ir::verify(function, pass);
    if (options.observer) options.observer(pass, function);
    check_interrupt();
  };

  // Operations fuse across calls. The copies cost little, since equal groups are searched and compiled once.
  if (ir::has_calls(function)) {
    ir::expand_calls(function);
    done("expand_calls");
  }

  // Early, so that no later pass meets an empty axis or a sum of one term.
  simplify(function);
  done("simplify");

  // A check stays even if nothing reads its indices, and would keep a whole matrix of codes alive.
  if (drop_checks(function)) done("drop_checks");

  // While codes and scales are still tensors of their own. Inlining then drops what spelled out the decoding.
  if (backend.traits.decodes_products && decode_products(function)) done("decode_products");

  // After decoding, which finds such gathers itself, and before inlining, which drops their indices.
  if (backend.traits.reads_masks && read_tables(function)) done("read_tables");

  // It follows one operation at a time, and leaves it to inlining to join its copies.
  if (split_concats(function)) {
    simplify(function);
    done("split_concats");
  }

  // Before inlining, which tidies what this writes.
  if (backend.traits.sorts_in_passes && sort_in_passes(function)) done("sort_in_passes");

  // After the last simplification, which would merge its two scans.
  if (backend.traits.has_dynamic_tiles && split_scans(function, target)) done("split_scans");

  // Leaves few operations, each worth a tile of its own, which keeps the search below small.
  inline_maps(function, backend.traits.stores_float64);
  done("inline_maps");
  limit_operations(function);

  // After inlining, shared terms are separate operations, which are easy to compare. Its output needs
  // inlining again.
  if (online_softmax(function, backend.traits.has_dynamic_tiles)) {
    inline_maps(function, backend.traits.stores_float64);
    done("online_softmax");
  }

  // After inlining, which would not move work into a reader that clamps its indices.
  if (backend.traits.merges_axes && join_paddings(function)) {
    inline_maps(function, backend.traits.stores_float64);
    done("join_paddings");
  }

  // After the last inlining, which has put the picks into their reductions.
  if (backend.traits.avoids_large_workspace && separate_picks(function)) done("separate_picks");

  // After inlining, products read the arguments themselves.
  if (backend.traits.merges_axes && make_dense(function)) done("make_dense");

  // Updating a loop's state in place leaves less to keep in cache.
  update_in_place(function);
  done("update_in_place");

  backend.check(function, target);

  // Before tiling, which then works on the blocks that this makes.
  split_loops(function, target, options);
  done("split_loops");

  if (backend.traits.nests_launches && separate_short_iterations(function, target))
    done("separate_short_iterations");

  // Last before fusion, because the passes above would inline its copies.
  const ir::Values between_layers = cut_layers(function);
  if (!between_layers.empty()) done("cut_layers");

  tile_and_fuse(function, target, options, between_layers);
  done("tile_and_fuse");

  backend.finish(function, target, done);
  return function;
}

}  // namespace tilewright::passes
