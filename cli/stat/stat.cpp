#include "stat/stat.hpp"

#include <algorithm>
#include <cstdio>
#include <limits>
#include <thread>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "json.hpp"
#include "stat/report.hpp"

namespace wv::cli {
namespace {

constexpr Duration kShortestStatTime = std::chrono::milliseconds(10);
constexpr Duration kLongestStatTime = std::chrono::hours(24);
constexpr std::uint64_t kMostReports = 1'000'000'000;
constexpr std::uint64_t kHighestPid = 1U << 22;

Duration time_flag(const char* flag, const std::optional<std::string>& text, Duration otherwise) {
  if (!text) return otherwise;
  const Duration time = base::parse_duration(flag, *text);
  if (time < kShortestStatTime || time > kLongestStatTime) {
    base::fail("{}: {} is out of range. Give a time from {} to {}.", flag, base::quote(*text),
               base::format_duration(kShortestStatTime), base::format_duration(kLongestStatTime));
  }
  return time;
}

void print_at_once(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    base::fail("cannot write to standard output: {}", base::error_text());
  }
}

void print_list(bool json) {
  const std::vector<ProcessEntry> processes = list_processes();
  if (json) return print_at_once(processes_json(processes));
  if (!processes.empty()) return print_at_once(processes_table(processes));
  fmt::print(stderr, "warpverbs: no process of yours in this network namespace has a queue\n");
}

/// One process that is stopped must not cost a collector the others.
std::vector<ProcessSample> sample_all(Duration timeout) {
  std::vector<ProcessSample> samples;
  for (const ProcessEntry& process : list_processes()) {
    try {
      samples.push_back(sample_process(process.pid, timeout));
    } catch (const Error& error) {
      fmt::print(stderr, "warpverbs: {}\n", error.what());
    }
  }
  return samples;
}

void print_reports(pid_t pid, const StatFlags& flags, Duration timeout) {
  const Duration interval = time_flag("--interval", flags.interval, std::chrono::seconds(1));
  std::uint64_t count = flags.interval ? std::numeric_limits<std::uint64_t>::max() : 1;
  if (flags.count) count = base::parse_count("--count", *flags.count, 1, kMostReports);

  Time next = std::chrono::steady_clock::now();
  ProcessSample before = sample_process(pid, timeout);
  for (std::uint64_t done = 0; done < count; ++done) {
    // After a delay, as from a full pipe, reports do not come in a burst.
    next = std::max<Time>(next + interval, std::chrono::steady_clock::now() + interval / 2);
    std::this_thread::sleep_until(next);
    try {
      ProcessSample after = sample_process(pid, timeout);
      print_at_once(flags.json ? stat_json(before, after) : stat_table(before, after));
      before = std::move(after);
    } catch (const NothingToSample&) {
      // Its totals are still worth having, if without rates.
      if (done == 0) print_at_once(flags.json ? stat_json({}, before) : stat_table({}, before));
      fmt::print(stderr, "warpverbs: process {} has ended or closed its NICs\n", pid);
      return;
    }
  }
}

}  // namespace

void run_stat(const StatFlags& flags) {
  if (flags.json && flags.prometheus) base::fail("give --json or --prometheus, not both");
  if ((flags.interval || flags.count) && flags.prometheus) {
    base::fail("--prometheus prints totals once, so it takes no --interval or --count");
  }
  if ((flags.interval || flags.count) && !flags.pid) {
    base::fail("--interval and --count need a PID; `warpverbs stat` lists them");
  }
  const Duration timeout = time_flag("--timeout", flags.timeout, std::chrono::seconds(5));
  if (!flags.pid) {
    return flags.prometheus ? print_at_once(stat_prometheus(sample_all(timeout)))
                            : print_list(flags.json);
  }
  const auto pid = static_cast<pid_t>(base::parse_count("PID", *flags.pid, 1, kHighestPid));
  if (!flags.prometheus) return print_reports(pid, flags, timeout);
  const ProcessSample sample = sample_process(pid, timeout);
  print_at_once(stat_prometheus({&sample, 1}));
}

}  // namespace wv::cli
