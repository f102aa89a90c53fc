// It is written as text, a line to a row, since there may be millions of flows.
#include <fmt/format.h>

#include "packets/report.hpp"
#include "stat/report.hpp"

namespace wv::cli {
namespace {

/// A byte that is not UTF-8 becomes the four characters `\xNN`.
std::string json_string(std::string_view text) {
  const auto is_ascii = [](char letter) { return static_cast<unsigned char>(letter) < 0x80; };
  std::string json = "\"";
  while (!text.empty()) {
    std::size_t size = 1;
    while (size < text.size() && is_ascii(text[size]) == is_ascii(text[0])) ++size;
    const std::string run(text.substr(0, size));
    for (const char letter : is_ascii(text[0]) ? run : printable(run)) {
      if (letter == '"' || letter == '\\') json += '\\';
      const auto code = static_cast<unsigned char>(letter);
      json += code < 0x20 ? fmt::format("\\u{:04x}", code) : std::string(1, letter);
    }
    text.remove_prefix(size);
  }
  return json + '"';
}

std::string json_or_null(const std::string& text) {
  return text.empty() ? "null" : json_string(text);
}

std::string json_traffic(const Traffic& traffic) {
  return fmt::format(R"("packets": {}, "bytes": {})", traffic.packets, traffic.bytes);
}

/// `row(i)` gives each element. `brackets` is "[]" or "{}".
template <class Row>
std::string json_rows(std::string_view brackets, std::size_t count, const Row& row) {
  std::string json(1, brackets[0]);
  for (std::size_t i = 0; i < count; ++i) json += (i == 0 ? "\n    " : ",\n    ") + row(i);
  return json + (count != 0 ? "\n  " : "") + brackets[1];
}

}  // namespace

std::string packets_json(const PacketsRequest& request, const PacketsReport& report) {
  const Totals& totals = report.totals;
  const PacketCounters& counters = report.counters;
  std::string json;
  const auto field = [&](std::string_view name, const auto& value) {
    json += fmt::format("{}\n  \"{}\": {}", json.empty() ? '{' : ',', name, value);
  };
  field("packets", totals.all.packets);
  field("bytes", totals.all.bytes);
  field("seconds", fmt::format("{:.9f}", report.seconds()));
  field("name", json_string(report.info.name));
  field("source", json_string(to_string(report.info.source)));
  field("source_detail", json_string(report.info.detail));
  field("on", json_string(request.port.runs_on == RunsOn::gpu ? "gpu" : "cpu"));
  field("why_no_gpu", json_or_null(request.why_no_gpu));
  field("problem", json_or_null(report.info.problem));
  field("offered", counters.offered);
  field("received", counters.received);
  field("dropped", counters.dropped);
  field("dropped_by_source", counters.dropped_by_source);
  field("unmatched", counters.unmatched);
  field("pings_answered", totals.pings);
  field("sent", counters.sent);
  field("send_failures", counters.send_failures);
  field("protocols", json_rows("{}", kProtocols, [&](std::size_t i) {
          return fmt::format(R"("{}": {{{}}})", kProtocolNames[i],
                             json_traffic(totals.protocols[i]));
        }));
  field("rules", json_rows("[]", request.port.rules.size(), [&](std::size_t i) {
          const PacketRule& rule = request.port.rules[i];
          return fmt::format(R"({{"filter": {}, "action": "{}", "packets": {}}})",
                             json_string(rule.filter), action_of(rule), counters.rule_matches[i]);
        }));
  field("queues", json_rows("[]", counters.queues.size(), [&](std::size_t i) {
          return fmt::format(R"({{"received": {}, "dropped": {}}})", counters.queues[i].received,
                             counters.queues[i].dropped);
        }));
  field("patterns", json_rows("[]", request.patterns.size(), [&](std::size_t i) {
          return fmt::format(R"({{"pattern": {}, "hex": {}, "packets": {}, "occurrences": {}}})",
                             json_string(request.patterns[i].typed), request.patterns[i].is_hex,
                             totals.found[i].packets, totals.found[i].occurrences);
        }));
  field("flow_count", totals.flows);
  field("untracked", '{' + json_traffic(totals.untracked) + '}');
  field("flows", json_rows("[]", report.flows.size(), [&](std::size_t i) {
          const FlowRow& flow = report.flows[i];
          return fmt::format(R"({{"protocol": "{}", "source": "{}", "source_port": {}, )"
                             R"("destination": "{}", "destination_port": {}, {}}})",
                             flow.protocol, flow.name_of(flow.source.ip), flow.source.port,
                             flow.name_of(flow.destination.ip), flow.destination.port,
                             json_traffic(flow.traffic));
        }));
  return json + "\n}\n";
}

}  // namespace wv::cli
