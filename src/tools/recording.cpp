#include "tools/recording.h"

#include <unistd.h>

#include <utility>

#include "tilewright/threads.h"

namespace tilewright::tools {

TracedCall Recording::prepare(const jit::Call& call, const std::shared_ptr<const jit::Code>& code) {
  static_cast<void>(code->entry());
  TracedCall record{.caller = gettid(), .threads = get_num_threads()};
  std::vector<int64_t> key(call.integers().begin(), call.integers().end());
  key.push_back(record.threads);

  // Planning asks about interrupts, and so for the GIL, whose holder may be waiting for this lock.
  std::unique_lock lock(mutex_);
  Known& known = known_[code];
  record.plan = known.plan;
  record.estimate = known.estimates[key];
  lock.unlock();
  if (!record.plan) record.plan = std::make_shared<Plan>(*code);
  if (!record.estimate) record.estimate = std::make_shared<Estimate>(estimate_work(*record.plan, call));
  lock.lock();
  if (!known.plan) known.plan = record.plan;
  record.plan = known.plan;
  if (!record.estimate->reads_data) known.estimates[key] = record.estimate;
  return record;
}

void Recording::run(const jit::Call& call, const std::shared_ptr<const jit::Code>& code,
                    runtime::Instruments instruments) {
  // A call counts as one task more, so that calls without any are bounded too.
  const int64_t room = --room_;
  TracedCall record = room >= 0 ? prepare(call, code) : TracedCall{};
  runtime::Trace trace(room);
  instruments.trace = &trace;
  std::exception_ptr failure;
  record.start = runtime::nanoseconds_now();
  try {
    call.run(*code, instruments);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  record.end = runtime::nanoseconds_now();

  room_ -= room - std::max<int64_t>(trace.room(), std::min<int64_t>(room, 0));
  {
    const std::scoped_lock lock(mutex_);
    if (trace.room() < 0) {
      ++left_out_;
    } else {
      record.graphs = std::move(trace).take();
      calls_.push_back(std::move(record));
    }
  }
  if (failure) std::rethrow_exception(failure);
}

std::pair<std::vector<TracedCall>, int64_t> Recording::take() {
  const std::scoped_lock lock(mutex_);
  room_ = -1;
  return {std::exchange(calls_, {}), left_out_};
}

}  // namespace tilewright::tools
