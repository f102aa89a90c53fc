#include "stat/processes.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <thread>

#include "base/fail.hpp"
#include "base/local_socket.hpp"
#include "base/text.hpp"
#include "machine.hpp"
#include "nic/stat_server.hpp"

namespace wv::cli {
namespace {

using std::chrono::steady_clock;

struct ProcessStatus {
  pid_t pid = 0;
  std::string prefix;  ///< Of its sockets' names.
  std::string user;
  std::string command;
  char state = 0;
};

/// Nothing if there is no such process. A thread's ID stands for its process.
std::optional<ProcessStatus> status_of(const std::string& pid) {
  ProcessStatus status;
  std::ifstream file("/proc/" + pid + "/status");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string_view> words = base::split(line, '\t');
    if (words.size() < 2) continue;
    if (words[0] == "State:") status.state = words[1][0];
    if (words[0] == "Tgid:") status.pid = std::stoi(std::string(words[1]));
    if (words[0] == "Uid:" && words.size() > 2) status.user = words[2];
    if (words[0] == "Tgid:" || words[0] == "NStgid:") {
      status.prefix = fmt::format("{}{}/", nic::kStatPrefix, words.back());
    }
  }
  if (status.pid == 0) return std::nullopt;
  status.command = first_line(fmt::format("/proc/{}/comm", status.pid));
  return status;
}

bool is_ours(const ProcessStatus& status) { return status.user == std::to_string(::geteuid()); }

[[noreturn]] void fail_for_silence(pid_t pid, Duration timeout) {
  const char state = status_of(std::to_string(pid)).value_or(ProcessStatus()).state;
  base::fail("process {} did not answer in {}: {}", pid, base::format_duration(timeout),
             state == 'T'   ? fmt::format("it is stopped; continue it with `kill -CONT {}`", pid)
             : state == 't' ? "it is stopped in a debugger; let it continue"
                            : "it may be frozen, short of CPU or out of file descriptors; "
                              "try a longer --timeout");
}

/// All that comes before the other end hangs up. Nothing if the deadline passes first.
std::optional<std::string> read_answer(const base::FileDescriptor& socket, Time deadline) {
  std::string answer;
  std::array<char, 65536> buffer{};
  while (answer.size() <= nic::kLongestSample) {
    const ssize_t size = ::read(socket.get(), buffer.data(), buffer.size());
    if (size > 0) {
      answer.append(buffer.data(), static_cast<std::size_t>(size));
      continue;
    }
    if (size == 0 || errno != EAGAIN) break;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now());
    if (left.count() <= 0) return std::nullopt;
    pollfd event{socket.get(), POLLIN, 0};
    ::poll(&event, 1, static_cast<int>(left.count()));
  }
  return answer;
}

/// Adds the NIC behind a name, unless it is gone or another's. Returns false to be called again.
bool ask_nic(const std::string& name, Time deadline, Duration timeout, ProcessSample& process) {
  const base::FileDescriptor socket = base::connect_locally(name);
  if (!socket && errno == EAGAIN) return false;
  if (!socket && errno != ECONNREFUSED) {
    base::fail("cannot connect to process {}: {}", process.pid, base::error_text());
  }
  if (!socket || base::peer_of_same_user(socket) != process.pid) return true;
  const std::optional<std::string> answer = read_answer(socket, deadline);
  if (!answer) fail_for_silence(process.pid, timeout);
  std::optional<nic::NicSample> sample = nic::decode_sample(*answer);
  if (sample) process.nics.emplace(name, std::move(*sample));
  return sample.has_value();
}

}  // namespace

std::vector<ProcessEntry> list_processes() {
  const std::vector<std::string> names = base::local_listeners("self", nic::kStatPrefix);
  std::vector<ProcessEntry> found;
  std::error_code error;
  for (std::filesystem::directory_iterator each("/proc", error), end; each != end;
       each.increment(error)) {
    const std::string pid = each->path().filename();
    if (pid.find_first_not_of("0123456789") != std::string::npos) continue;
    const std::optional<ProcessStatus> status = status_of(pid);
    if (!status || !is_ours(*status)) continue;
    const auto first = std::ranges::lower_bound(names, status->prefix);
    if (first == names.end() || !first->starts_with(status->prefix)) continue;
    // Processes in other containers can have the same inner ID.
    const std::vector<std::string> own = base::local_listeners(pid, status->prefix);
    if (std::ranges::binary_search(own, *first)) {
      found.push_back({status->pid, status->command, own.size()});
    }
  }
  if (error) base::fail("cannot list processes: {}; mount /proc", error.message());
  std::ranges::sort(found, {}, &ProcessEntry::pid);
  return found;
}

ProcessSample sample_process(pid_t pid, Duration timeout) {
  const std::optional<ProcessStatus> status = status_of(std::to_string(pid));
  if (!status) {
    throw NothingToSample(
        fmt::format("there is no process {}; `warpverbs stat` lists those that it can show", pid));
  }
  if (!is_ours(*status)) {
    base::fail("process {} belongs to user {}, and only that user can read its statistics", pid,
               status->user);
  }
  base::require_distinct_user();
  std::vector<std::string> names = base::local_listeners("self", status->prefix);
  const bool in_reach = !names.empty();
  ProcessSample process{status->pid, status->command};
  const Time deadline = steady_clock::now() + timeout;
  for (;;) {
    std::erase_if(names,
                  [&](const auto& name) { return ask_nic(name, deadline, timeout, process); });
    if (names.empty() || steady_clock::now() >= deadline) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  // A name that never takes a connection may be anyone's, so it does not hide those that do.
  if (!process.nics.empty()) return process;
  if (!names.empty()) fail_for_silence(pid, timeout);
  if (!in_reach && !base::local_listeners(std::to_string(pid), status->prefix).empty() &&
      base::local_listeners("self", status->prefix).empty()) {
    base::fail(
        "process {} is in another network namespace; run this there, as with `nsenter -n -t {}`",
        pid, pid);
  }
  throw NothingToSample(
      fmt::format("process {} ({}) has no warpverbs queue; `warpverbs stat` lists those that have",
                  pid, base::quote(status->command)));
}

}  // namespace wv::cli
