#include <fmt/format.h>

#include <algorithm>

#include "packets/report.hpp"
#include "stat/report.hpp"

namespace wv::cli {
namespace {

/// Two numbers, and then text of any width.
template <class First, class Second>
std::string packets_row(const First& first, const Second& second, std::string_view text) {
  return fmt::format("{:>12}  {:>14}  {}\n", first, second, text);
}

std::string end_of_flow(const FlowRow& flow, const base::SocketAddress& end) {
  std::string ip = flow.name_of(end.ip);
  if (flow.source.port == 0 && flow.destination.port == 0) return ip;
  return fmt::format("{}:{}", flow.is_v6 ? '[' + ip + ']' : ip, end.port);
}

std::string flows_table(const PacketsReport& report) {
  if (report.totals.flows == 0) return {};
  std::string text = '\n' + packets_row("packets", "bytes", "flow");
  for (const FlowRow& flow : report.flows) {
    text += packets_row(flow.traffic.packets, flow.traffic.bytes,
                        fmt::format("{:<6} {} > {}", flow.protocol, end_of_flow(flow, flow.source),
                                    end_of_flow(flow, flow.destination)));
  }
  if (const std::uint64_t more = report.totals.flows - report.flows.size(); more != 0) {
    text += packets_row("", "", fmt::format("and {} more; see --flows", more));
  }
  if (const Traffic& rest = report.totals.untracked; rest.packets != 0) {
    text += packets_row(rest.packets, rest.bytes, "in flows past --max-flows");
  }
  return text;
}

std::string rules_table(const PacketsRequest& request, const PacketCounters& counters) {
  const std::vector<PacketRule>& rules = request.port.rules;
  if (rules.empty()) return {};
  std::string text = '\n' + packets_row("packets", "action", "rule");
  for (std::size_t i = 0; i < rules.size(); ++i) {
    text += packets_row(counters.rule_matches[i], action_of(rules[i]), printable(rules[i].filter));
  }
  text += packets_row(counters.unmatched, "-", "no rule");
  if (counters.queues.size() == 1) return text;
  text += '\n' + packets_row("received", "dropped", "queue");
  for (std::size_t i = 0; i < counters.queues.size(); ++i) {
    text += packets_row(counters.queues[i].received, counters.queues[i].dropped, std::to_string(i));
  }
  return text;
}

}  // namespace

std::string action_of(const PacketRule& rule) {
  if (rule.queues == 0) return "drop";
  if (rule.queues == 1) return fmt::format("queue {}", rule.first_queue);
  return fmt::format("queues {}-{}", rule.first_queue, rule.first_queue + rule.queues - 1);
}

std::string packets_table(const PacketsRequest& request, const PacketsReport& report) {
  const Totals& totals = report.totals;
  const PacketCounters& counters = report.counters;
  std::string text = fmt::format(
      "Source: {} ({}: {})\nAnalysed by {}\n{} offered, {} received, {} dropped, over {:.6f} s\n",
      printable(report.info.name), to_string(report.info.source), report.info.detail,
      request.port.runs_on == RunsOn::gpu ? "a kernel"
      : request.why_no_gpu.empty()        ? "CPU threads"
                                          : "CPU threads: " + request.why_no_gpu,
      counters.offered, counters.received, counters.dropped, report.seconds());
  if (request.ping_address) {
    text += fmt::format("{} pings answered; {} frames sent, {} failed\n", totals.pings,
                        counters.sent, counters.send_failures);
  }
  text += '\n' + packets_row("packets", "bytes", "protocol");
  text += packets_row(totals.all.packets, totals.all.bytes, "all");
  for (std::uint32_t i = 0; i < kProtocols; ++i) {
    const Traffic& traffic = totals.protocols[i];
    if (traffic.packets != 0)
      text += packets_row(traffic.packets, traffic.bytes, kProtocolNames[i]);
  }
  text += flows_table(report) + rules_table(request, counters);
  if (!request.patterns.empty()) text += '\n' + packets_row("packets", "occurrences", "pattern");
  for (std::size_t i = 0; i < request.patterns.size(); ++i) {
    text += packets_row(totals.found[i].packets, totals.found[i].occurrences,
                        printable(request.patterns[i].typed));
  }
  return text;
}

}  // namespace wv::cli
