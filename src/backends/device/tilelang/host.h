// The host's side of a kernel: it allocates, runs the scalar code between launches, and launches. This is
// what is the same in a module's Python and in an export's C++.
#pragma once

#include "backends/device/tilelang/task.h"

namespace tilewright::tilelang {

struct Launcher {
  std::string name;
  std::string source;
  std::vector<std::string> stages;  // the programs that it launches
};

class HostWriter {
 public:
  HostWriter(const HostWriter&) = delete;
  HostWriter& operator=(const HostWriter&) = delete;
  virtual ~HostWriter() = default;

 protected:
  HostWriter(const Module& module, ir::Syntax syntax, ir::Names names)
      : module_(module), function_(module.function), names_(std::move(names)), syntax_(syntax) {}

  using Body = std::function<void()>;

  // ---- The statements of a language.
  virtual std::string item(const ir::Value& array, const std::string& at) = 0;  // this waits for the device
  virtual void copy_to_list(const ir::Value& vector, const std::string& list) = 0;
  virtual void allocate(const ir::Value& buffer) = 0;
  virtual void clear(const ir::Value& buffer) = 0;
  virtual void let(const std::string& name, const std::string& value) = 0;
  virtual void launch(int number, const std::string& tasks, const Stage& stage) = 0;
  virtual void fail(const ir::Check& check) = 0;
  virtual void raise_reported() = 0;
  virtual void leave_loop() = 0;
  virtual void when(const Index& condition, const Body& then, const Body& otherwise) = 0;  // maybe null
  virtual void repeat(const ir::Op& loop, const Body& body) = 0;

  // ---- What it can use.
  std::string index(const Index& x);
  std::vector<std::string> sizes(const ir::Value& array);
  [[nodiscard]] bool has_status() const;  // whether any launch can report a failure
  void write(const ir::Check& check);
  void write_body();

  const Module& module_;
  const ir::Function& function_;
  ir::Names names_;
  std::vector<std::string> stages_;
  std::set<int> used_failures_;

 private:
  void copy_to_host(const ir::Region& region, bool in_loop);
  [[nodiscard]] bool is_written(const ir::Value& array) const;
  void check_status();
  void write_launch(const ir::Op& op);
  Body nested(const ir::Op& op, const ir::Region& body);
  void operation(const ir::Op& op);

  ir::Syntax syntax_;
  std::map<ir::Value, std::string> on_host_;
  bool is_unchecked_ = false;  // a launch may have reported a failure that the host has not looked for
};

}  // namespace tilewright::tilelang
