#include "passes/pipeline.h"

#include "ir/device.h"
#include "ir/verify.h"
#include "passes/build_graphs.h"
#include "passes/inline_maps.h"
#include "passes/limit_stages.h"
#include "passes/offload_scalars.h"
#include "passes/online_softmax.h"
#include "passes/plan_buffers.h"
#include "passes/simplify.h"
#include "passes/split_loops.h"
#include "passes/tile_and_fuse.h"
#include "passes/update_in_place.h"
#include "passes/verify_plan.h"
#include "support/float_mode.h"
#include "support/interrupt.h"
#include "support/support.h"

namespace tilewright::passes {

ir::Function lower(ir::Function function, const Target& target, const Options& options) {
  const DefaultFloatMode ieee;
  const auto done = [&](std::string_view pass) {
    ir::verify(function, pass);
    if (options.observer) options.observer(pass, function);
    check_interrupt();
  };

  // First, so that no later pass meets an empty axis or a sum of one term.
  simplify(function);
  done("simplify");

  // Leaves few operations, each worth a tile of its own, which keeps the search below small.
  const bool stores_float64 = !target.device || contains(target.device->stored, DType::Float64);
  inline_maps(function, stores_float64);
  done("inline_maps");
  limit_stages(function);

  // Shared terms are stages by now, which makes them easy to compare. What it leaves needs inlining again.
  if (online_softmax(function, !target.device)) {
    inline_maps(function, stores_float64);
    done("online_softmax");
  }

  // A turn that only updates its state leaves less to keep in cache.
  update_in_place(function);
  done("update_in_place");

  if (target.device) verify_expressible(function, target);

  // Its blocks are what the next pass tiles.
  split_loops(function, target, options);
  done("split_loops");

  tile_and_fuse(function, target, options);
  done("tile_and_fuse");

  // TileLang lays out an accelerator's memories, and its launches run in order.
  if (target.device) {
    offload_scalars(function);
    done("offload_scalars");
    verify_plan(function, target);
    return function;
  }

  plan_buffers(function, target);
  done("plan_buffers");

  // Last, because buffers that share memory make launches wait for each other.
  build_graphs(function);
  done("build_graphs");

  return function;
}

}  // namespace tilewright::passes
