#include "report.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "relay.hpp"

namespace {

/// Our best form against a peer's best form. An early kernel counts only if `early`.
struct Ratio {
  std::size_t size;
  bool early;
  const Row* ours;
  const Row* peer;
  double value() const { return peer->median() / ours->median(); }
  double target() const { return size == kSmall ? 2 : 1.5; }
};

const Row* best(const std::vector<Row>& rows, Contender contender, std::size_t size, bool early) {
  const Row* found = nullptr;
  for (const Row& row : rows) {
    if (row.contender != contender || row.size != size || (row.early && !early)) continue;
    if (found == nullptr || row.median() < found->median()) found = &row;
  }
  return found;
}

std::vector<Ratio> ratios(const std::vector<Row>& rows) {
  std::vector<Ratio> all;
  for (const bool early : {false, true}) {
    if (early && std::ranges::none_of(rows, &Row::early)) break;
    for (const std::size_t size : {kSmall, kLarge}) {
      for (const Contender peer : {Contender::nccl, Contender::mpi}) {
        const Ratio ratio{size, early, best(rows, Contender::warpverbs, size, early),
                          best(rows, peer, size, early)};
        if (ratio.ours != nullptr && ratio.peer != nullptr) all.push_back(ratio);
      }
    }
  }
  return all;
}

}  // namespace

std::string Row::name() const {
  const char* form = graph ? "graph" : "direct";
  const char* launch = early ? " early" : "";
  if (contender == Contender::mpi) return fmt::format("mpi staged{}", launch);
  if (contender == Contender::nccl) return fmt::format("nccl {}{}", form, launch);
  return fmt::format("warpverbs {} queue{} {}{}", queues, queues > 1 ? "s" : "", form, launch);
}

double Row::median() const {
  std::vector<double> sorted = microseconds;
  std::ranges::sort(sorted);
  return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
}

std::string Report::table() const {
  std::string text = fmt::format("{}\n\n{:>6}  {:<31} {:>9} {:>8} {:>8}\n", setting, "bytes",
                                 "kernel, then exchange by", "median us", "least", "most");
  for (const Row& row : rows) {
    const auto [least, most] = std::ranges::minmax(row.microseconds);
    text += fmt::format("{:>6}  {:<31} {:>9.2f} {:>8.2f} {:>8.2f}\n", row.size, row.name(),
                        row.median(), least, most);
  }
  text += '\n';
  for (const Ratio& ratio : ratios(rows)) {
    text += fmt::format("{:>6}  {:<31} is {:.2f} times as fast as {:<17}  target {}: {}\n",
                        ratio.size, ratio.ours->name(), ratio.value(), ratio.peer->name(),
                        ratio.target(), ratio.value() >= ratio.target() ? "met" : "MISSED");
  }
  if (asleep) {
    text += fmt::format(
        "\n{} steps from graphs took {:.1f} ms. CPU time of the application: {:.2f} ms to launch\n"
        "them and {:.2f} ms waiting. Of the NIC's and the driver's threads: {:.1f} ms.\n",
        asleep->steps, asleep->wall, asleep->launching, asleep->waiting, asleep->others);
  }
  return text + (verified ? "Every result was right.\n" : "SOME RESULTS WERE WRONG.\n");
}

std::string Report::json() const {
  std::string text =
      fmt::format(R"({{"setting": "{}", "verified": {}, "results": [)", setting, verified);
  for (const Row& row : rows) {
    text +=
        fmt::format(R"({}{{"name": "{}", "size": {}, "step_us": {:.3f}, "cores": {:.3f}}})",
                    &row == rows.data() ? "" : ", ", row.name(), row.size, row.median(), row.cores);
  }
  text += R"(], "ratios": [)";
  for (const char* comma = ""; const Ratio& ratio : ratios(rows)) {
    text += fmt::format(
        R"({}{{"size": {}, "early": {}, "ours": "{}", "peer": "{}", "ratio": {:.3f}, "target": {}}})",
        comma, ratio.size, ratio.early, ratio.ours->name(), ratio.peer->name(), ratio.value(),
        ratio.target());
    comma = ", ";
  }
  text += "]";
  if (asleep) {
    text += fmt::format(R"(, "asleep": {{"steps": {}, "wall_ms": {:.3f}, "launch_cpu_ms": {:.3f}, )"
                        R"("wait_cpu_ms": {:.3f}, "other_threads_cpu_ms": {:.3f}}})",
                        asleep->steps, asleep->wall, asleep->launching, asleep->waiting,
                        asleep->others);
  }
  return text + "}\n";
}
