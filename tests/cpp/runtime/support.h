// Kernels and graphs written as lambdas.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <optional>
#include <thread>
#include <type_traits>
#include <vector>

#include "runtime/call.h"
#include "tilewright/threads.h"

namespace tilewright::runtime {

// Cycles enough for each task to be handed out on its own.
constexpr double kHeavy = 1e9;

// Runs `body(runtime)` as a kernel.
template <class Body>
std::optional<Failure> call_with(Body body) {
  void* data[] = {&body};
  return call(
      +[](tl::Runtime* runtime, void* const* data, const tl::index*) {
        return (*static_cast<Body*>(data[0]))(*runtime);
      },
      data, nullptr);
}

// Completes a launch with `body(runtime, task, scratch)`, which succeeds if it returns nothing.
template <class Body>
tl::Launch launch_of(tl::Launch launch, const Body& body) {
  launch.closure = &body;
  launch.task = [](const void* closure, tl::Runtime* runtime, tl::index task, char* scratch) {
    const Body& body = *static_cast<const Body*>(closure);
    if constexpr (std::is_void_v<decltype(body(*runtime, task, scratch))>) {
      body(*runtime, task, scratch);
      return true;
    } else {
      return body(*runtime, task, scratch);
    }
  };
  return launch;
}

inline bool run(tl::Runtime& runtime, const std::vector<tl::Launch>& graph) {
  return runtime.run(&runtime, graph.data(), std::ssize(graph));
}

// Runs a kernel that is one graph.
inline std::optional<Failure> call_graph(const std::vector<tl::Launch>& graph) {
  return call_with([&](tl::Runtime& runtime) { return run(runtime, graph); });
}

inline tl::Range same_task(const void* /*closure*/, tl::index task) { return {task, task + 1}; }

template <class Condition>
bool eventually(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!holds() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  return holds();
}

class OnFourThreads : public ::testing::Test {
 protected:
  OnFourThreads() { set_num_threads(4); }
  ~OnFourThreads() override { reset_num_threads(); }
};

}  // namespace tilewright::runtime
