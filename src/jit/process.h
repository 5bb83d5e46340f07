// Finding and running other programs, with no shell in between.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tilewright::jit {

// The executable that a shell would run for `name`.
std::optional<std::string> find_program(const std::string& name);

struct Outcome {
  bool succeeded = false;
  int signal = 0;      // what ended it, if it did not exit
  std::string output;  // standard output and error together
};

// Runs them side by side. Each command starts with the program's path. `settings` ("NAME=value") override our
// environment. An interrupt ends the programs, and is thrown.
std::vector<Outcome> run_programs(std::vector<std::vector<std::string>> commands,
                                  std::vector<std::string> settings);

}  // namespace tilewright::jit
