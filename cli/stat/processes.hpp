// Finding the user's processes that have a NIC, and asking them for a sample.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "nic/sample.hpp"
#include "warpverbs/error.hpp"

namespace wv::cli {

struct ProcessEntry {
  pid_t pid = 0;
  std::string command;  ///< Its short name. Arguments can hold secrets.
  std::size_t nics = 0;
};

/// Those of this network namespace, by ID. It disturbs none of them.
std::vector<ProcessEntry> list_processes();

struct ProcessSample {
  pid_t pid = 0;
  std::string command;
  std::map<std::string, nic::NicSample> nics{};  ///< By their sockets' names, so oldest first.
};

/// The process has ended or has no NIC.
struct NothingToSample : Error {
  using Error::Error;
};

/// Throws `NothingToSample`, or another `Error` if it cannot be asked or does not answer in time.
ProcessSample sample_process(pid_t pid, Duration timeout);

}  // namespace wv::cli
