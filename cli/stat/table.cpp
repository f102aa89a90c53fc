#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/text.hpp"
#include "stat/report.hpp"

namespace wv::cli {
namespace {

using TableRow = std::vector<std::string>;

/// `sides` has `<` or `>` for each column. The last is not padded, so it can hold text of any
/// width.
std::string align_columns(const std::vector<TableRow>& rows, std::string_view sides) {
  std::vector<std::size_t> widths(sides.size());
  for (const TableRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const TableRow& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) {
      text += sides[i] == '<' ? fmt::format("{:<{}}  ", row[i], widths[i])
                              : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    text += row.back() + '\n';
  }
  return text;
}

std::string text_cell(const std::string& text) { return text.empty() ? "-" : printable(text); }

std::string rate_cell(std::optional<double> rate) {
  if (!rate) return "-";
  const char* prefix = "";
  for (const char* next : {"k", "M", "G", "T"}) {
    if (*rate < 999.5) break;
    *rate /= 1000;
    prefix = next;
  }
  return fmt::format("{:.3g}{}", *rate, prefix);
}

std::string queue_table(const nic::NicSample& nic, const Rates& rates) {
  std::vector<TableRow> rows{{"QUEUE", "PATH", "STATUS", "PEER", "TX B/s", "RX B/s", "TX PKT/s",
                              "RX PKT/s", "RESENT", "TIMEOUTS", "NAK", "RNR", "CNP", "NAME"}};
  for (const nic::QueueSample& queue : nic.queues) {
    const QueueCounters& total = queue.counters;
    const auto rate = [&](auto counter) { return rate_cell(rates.per_second(queue, counter)); };
    rows.push_back({fmt::format("{:#08x}", queue.number), text_cell(queue.path),
                    text_cell(queue.status), text_cell(queue.peer),
                    rate(&QueueCounters::bytes_sent), rate(&QueueCounters::bytes_received),
                    rate(&QueueCounters::packets_sent), rate(&QueueCounters::packets_received),
                    std::to_string(total.retransmitted_packets), std::to_string(total.timeouts),
                    fmt::format("{}/{}", total.sequence_naks_sent, total.sequence_naks_received),
                    fmt::format("{}/{}", total.rnr_naks_sent, total.rnr_naks_received),
                    fmt::format("{}/{}", total.notifications_sent, total.notifications_received),
                    text_cell(queue.name)});
  }
  return nic.queues.empty() ? "no queues\n" : align_columns(rows, "<<<<>>>>>>>>><");
}

std::string wait_table(const nic::NicSample& nic) {
  std::vector<TableRow> rows{
      {"QUEUE", "WAITER", "FOR", "WANTED", "SEEN", "WAITED", "STATUS", "NAME"}};
  const auto add = [&rows](const nic::WaitSample& wait, const std::string& number,
                           const std::string& name) {
    rows.push_back({number, text_cell(wait.waiter), text_cell(wait.kind),
                    std::to_string(wait.wanted), std::to_string(wait.seen),
                    base::format_duration(Duration(wait.nanoseconds)), text_cell(wait.status),
                    text_cell(name)});
  };
  for (const nic::QueueSample& queue : nic.queues) {
    for (const nic::WaitSample& wait : queue.waits) {
      add(wait, fmt::format("{:#08x}", queue.number), queue.name);
    }
  }
  for (const nic::WaitSample& wait : nic.waits) add(wait, "-", "");
  return rows.size() == 1 ? "" : "\n" + align_columns(rows, "<<<>>><<");
}

}  // namespace

std::string processes_table(std::span<const ProcessEntry> processes) {
  std::vector<TableRow> rows{{"PID", "NICS", "COMMAND"}};
  for (const ProcessEntry& each : processes) {
    rows.push_back({std::to_string(each.pid), std::to_string(each.nics), text_cell(each.command)});
  }
  return align_columns(rows, ">><");
}

std::string stat_table(const ProcessSample& before, const ProcessSample& after) {
  std::string text;
  for (const auto& [name, nic] : after.nics) {
    const NicCounters& total = nic.counters;
    text += fmt::format("Process {} ({}), {} NIC at {}: {} packet(s) discarded, {} send error(s)\n",
                        after.pid, printable(after.command), printable(nic.path),
                        printable(nic.address),
                        total.malformed_packets + total.icrc_errors + total.unknown_queue_packets +
                            total.stranger_packets,
                        total.send_errors);
    text += queue_table(nic, Rates(before, after, name)) + wait_table(nic) + '\n';
  }
  return text;
}

}  // namespace wv::cli
