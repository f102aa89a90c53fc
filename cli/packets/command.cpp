#include "packets/command.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>

#include "base/fail.hpp"
#include "base/system.hpp"
#include "packets/report.hpp"
#include "packets/workers.hpp"

namespace wv::cli {
namespace {

std::atomic<bool> packets_interrupted = false;

/// A second signal does no more than the first, since `timeout` sends two.
void end_capture_on_signals() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { packets_interrupted = true; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) ::sigaction(signal, &action, nullptr);
}

FlowTable make_flow_table(Workers& workers, std::uint64_t capacity, Analysis* shared) {
  constexpr std::uint64_t kLeastSlots = 1U << 14;  // Threads that race for the last flow use some.
  FlowTable table;
  table.capacity = capacity;
  table.mask = std::max(kLeastSlots, std::bit_ceil(2 * capacity)) - 1;
  table.slots =
      static_cast<detail::Word*>(workers.allocate((table.mask + 1) * sizeof *table.slots));
  table.flows = static_cast<Flow*>(workers.allocate(capacity * sizeof(Flow)));
  table.count = &shared->totals.flows;
  table.seed = base::unpredictable_u32();
  return table;
}

PingResponder make_responder(const base::IpAddress& address, PacketPort& port) {
  const PacketPortInfo info = port.info();
  if (info.link != LinkType::ethernet && info.link != LinkType::raw_ip) {
    base::fail("--answer-ping cannot answer on this kind of link; use Ethernet or raw IP");
  }
  constexpr std::uint64_t kMadeUpMacAddress = 0x02'00'00'00'77'76;
  PingResponder responder;
  responder.sender = port.sender();
  responder.version = address.is_v4() ? 4 : 6;
  const std::size_t size = address.is_v4() ? 4 : 16;
  std::memcpy(responder.address, &address.bytes[16 - size], size);
  responder.mac_address = info.source == PacketSource::file ? kMadeUpMacAddress : info.mac_address;
  return responder;
}

FlowRow row_of(const Flow& flow) {
  const std::uint32_t* words = flow.key.words;
  FlowRow row{.protocol = std::to_string(words[FlowKey::kProtocol] & 0xff),
              .source = {{}, static_cast<std::uint16_t>(words[FlowKey::kPorts] >> 16)},
              .destination = {{}, static_cast<std::uint16_t>(words[FlowKey::kPorts])},
              .is_v6 = words[FlowKey::kProtocol] >> 8 == 6,
              .traffic = flow.traffic};
  for (const auto& [number, name] :
       {std::pair{"1", "icmp"}, {"6", "tcp"}, {"17", "udp"}, {"58", "icmpv6"}}) {
    if (row.protocol == number) row.protocol = name;
  }
  const auto set = [&](base::IpAddress& ip, const std::uint32_t* from) {
    const std::uint32_t mapped[] = {0, 0, 0xffff, from[0]};
    for (std::size_t i = 0; i < 4; ++i) {
      store_be32(reinterpret_cast<std::byte*>(&ip.bytes[4 * i]), row.is_v6 ? from[i] : mapped[i]);
    }
  };
  set(row.source.ip, words + FlowKey::kSource);
  set(row.destination.ip, words + FlowKey::kDestination);
  return row;
}

std::vector<FlowRow> largest_flows(std::vector<Flow> flows, std::uint64_t count) {
  const auto end = flows.begin() + static_cast<std::ptrdiff_t>(std::min(count, flows.size()));
  std::partial_sort(flows.begin(), end, flows.end(), [](const Flow& one, const Flow& other) {
    if (one.traffic.bytes != other.traffic.bytes) return one.traffic.bytes > other.traffic.bytes;
    return std::ranges::lexicographical_compare(one.key.words, other.key.words);
  });
  std::vector<FlowRow> rows;
  for (auto flow = flows.begin(); flow != end; ++flow) rows.push_back(row_of(*flow));
  return rows;
}

void wait_for_end(const PacketsRequest& request, PacketPort& port, Workers& workers) {
  const auto start = std::chrono::steady_clock::now();
  while (!workers.have_finished()) {
    const auto elapsed = std::chrono::steady_clock::now() - start;
    if (packets_interrupted || (request.duration && elapsed >= *request.duration)) port.close();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  port.close();
}

PacketsReport analyse_packets(const PacketsRequest& request) {
  const Settings settings = Settings::from_environment();
  // The workers' memory comes first, so that packets do not wait for it.
  std::unique_ptr<Workers> unstarted = make_workers(request.port.runs_on);
  auto* shared = static_cast<Analysis*>(unstarted->allocate(sizeof(Analysis)));
  const auto analysis = std::make_unique<Analysis>();
  analysis->flows = make_flow_table(*unstarted, request.max_flows, shared);
  for (const auto& pattern : request.patterns) {
    analysis->patterns[analysis->pattern_count++].set(pattern.bytes);
  }

  PacketPort port(request.port, settings);
  // However this ends: close the port, let the workers end, and only then destroy the port.
  const std::unique_ptr<Workers> workers = std::move(unstarted);
  const std::unique_ptr<PacketPort, void (*)(PacketPort*)> closer(
      &port, [](PacketPort* open) { open->close(); });
  const PacketPortInfo info = port.info();
  analysis->queue_count = info.receive_queues;
  for (std::uint32_t i = 0; i < info.receive_queues; ++i) analysis->queues[i] = port.receiver(i);
  if (request.ping_address) analysis->ping = make_responder(*request.ping_address, port);
  workers->copy(shared, analysis.get(), sizeof(Analysis));
  end_capture_on_signals();
  workers->start(shared, info.receive_queues);
  if (info.source != PacketSource::file) {
    fmt::print(stderr, "Listening on {} ({}: {})\n", info.name, to_string(info.source),
               info.detail);
  }
  wait_for_end(request, port, *workers);

  PacketsReport report{port.info(), port.counters(), {}, {}};
  workers->copy(&report.totals, &shared->totals, sizeof(Totals));
  report.totals.flows = std::min(report.totals.flows, request.max_flows);
  std::vector<Flow> flows(report.totals.flows);
  if (!flows.empty())
    workers->copy(flows.data(), analysis->flows.flows, flows.size() * sizeof(Flow));
  report.flows = largest_flows(std::move(flows), request.flows_shown);
  return report;
}

void run_packets(const GivenFlags& given) {
  const PacketsRequest request = packets_request(given);
  const PacketsReport report = analyse_packets(request);
  fmt::print("{}", request.json ? packets_json(request, report) : packets_table(request, report));
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
  if (report.info.state == PacketPortInfo::State::failed) throw Error(report.info.problem);
  if (!report.info.problem.empty()) fmt::print(stderr, "warpverbs: {}\n", report.info.problem);
  if (!request.port.output_file.empty() && report.counters.send_failures != 0) {
    base::fail("--write: {} answers could not be written; make room on that disk",
               report.counters.send_failures);
  }
}

}  // namespace

Command packets_command() {
  return {"packets", "Count, search and answer packets in a kernel", packets_flags(), run_packets};
}

}  // namespace wv::cli
