#include "packets/request.hpp"

#include <algorithm>
#include <charconv>
#include <span>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "link/interfaces.hpp"
#include "packets/interface.hpp"
#include "packets/pattern.hpp"
#include "warpverbs/gpus.hpp"

namespace wv::cli {
namespace {

constexpr std::uint64_t kMostFlows = 1U << 25;

std::span<const std::string> values_of(const GivenFlags& given, std::string_view name) {
  const auto found = given.find(name);
  return found != given.end() ? found->second : std::span<const std::string>();
}

const std::string* value_of(const GivenFlags& given, std::string_view name) {
  const auto values = values_of(given, name);
  return values.empty() ? nullptr : &values.back();
}

std::string word_of(const std::string* text) {
  std::string word = text != nullptr ? base::to_lower(base::trim(*text)) : "auto";
  std::erase_if(word, [](char letter) { return letter == '-' || letter == '_' || letter == ' '; });
  return word;
}

PacketSource source_named(const std::string* text) {
  const std::string word = word_of(text);
  if (word == "auto") return PacketSource::automatic;
  if (word == "xdp" || word == "afxdp") return PacketSource::xdp;
  if (word == "packetsocket" || word == "afpacket") return PacketSource::packet_socket;
  if (word == "udp") return PacketSource::udp;
  if (word == "file") return PacketSource::file;
  base::fail("--source: {} is unknown; use auto, xdp or packet-socket", base::quote(*text));
}

void choose_place(const std::string* text, PacketsRequest& request) {
  const std::string word = word_of(text);
  request.port.runs_on = RunsOn::cpu;
  if (word == "cpu") return;
  if (word != "auto" && word != "gpu") {
    base::fail("--on: {} is unknown; use auto, gpu or cpu", base::quote(*text));
  }
  request.why_no_gpu = survey_gpus().why_none;
  if (request.why_no_gpu.empty()) {
    request.port.runs_on = RunsOn::gpu;
  } else if (word == "gpu") {
    base::fail("--on gpu: {}; use --on cpu", request.why_no_gpu);
  }
}

/// A pair is never split, so "0x1 0x2" is refused and not taken for 0x12.
std::string bytes_of_hex(const std::string& typed) {
  const std::string text = base::to_lower(typed);
  std::string bytes;
  for (std::string_view rest = text; !rest.empty();) {
    if (std::string_view(" \t\r\n:-,").find(rest[0]) != std::string_view::npos) {
      rest.remove_prefix(1);
      continue;
    }
    if (rest.starts_with("0x") || rest.starts_with("\\x")) rest.remove_prefix(2);
    unsigned value = 0;
    const std::string pair(rest.substr(0, 2));
    const char* end = pair.data() + pair.size();
    if (pair.size() != 2 || std::from_chars(pair.data(), end, value, 16).ptr != end) {
      base::fail(
          "--pattern-hex: {} is not pairs of hex digits; write it like deadbeef or de:ad:be:ef",
          base::quote(typed));
    }
    bytes += static_cast<char>(value);
    rest.remove_prefix(2);
  }
  return bytes;
}

std::vector<PacketsRequest::Search> patterns_in(const GivenFlags& given) {
  std::vector<PacketsRequest::Search> patterns;
  for (const std::string& text : values_of(given, "--pattern")) patterns.push_back({text, text});
  for (const std::string& text : values_of(given, "--pattern-hex")) {
    patterns.push_back({text, bytes_of_hex(text), true});
  }
  if (patterns.size() > kMaxPatterns) {
    base::fail("--pattern: {} are too many; give at most {}", patterns.size(), kMaxPatterns);
  }
  for (const PacketsRequest::Search& pattern : patterns) {
    if (!pattern.bytes.empty() && pattern.bytes.size() <= kMaxPatternSize) continue;
    base::fail("--pattern: {} has {} bytes; give from 1 to {}", base::quote(pattern.typed),
               pattern.bytes.size(), kMaxPatternSize);
  }
  return patterns;
}

/// Takes what is addressed to it, and the questions about who has it.
std::string ping_filter(const base::IpAddress& address) {
  std::string filter = "dst host " + address.to_string();
  if (address.is_v4()) return filter;
  filter += " or (icmp6 and ip6[40] = 135";
  const auto* bytes = reinterpret_cast<const std::byte*>(address.bytes.data());
  for (int at = 0; at < 16; at += 4) {
    filter += fmt::format(" and ip6[{}:4] = {:#x}", 48 + at, load_be32(bytes + at));
  }
  return filter + ")";
}

void add_ping(const std::string& text, PacketsRequest& request) {
  PacketPortOptions& port = request.port;
  request.ping_address = base::IpAddress::parse(base::trim(text));
  if (!request.ping_address || !request.ping_address->is_unicast()) {
    base::fail("--answer-ping: {} is no host's address; write it like 10.0.0.99 or fd00::99",
               base::quote(text));
  }
  if (!port.udp.empty() || (!port.file.empty() && port.output_file.empty())) {
    base::fail("--answer-ping needs somewhere to answer; give --interface, or --read with --write");
  }
  port.send_queues = 1;
  if (!port.file.empty()) return;
  for (const link::Interface& own : link::list_interfaces()) {
    if (own.ip != *request.ping_address) continue;
    base::fail(
        "--answer-ping: this host has {} on {}, and would lose its traffic; take a free address",
        own.ip.to_string(), own.name);
  }
  const std::string filter = ping_filter(*request.ping_address);
  port.rules.push_back(PacketRule::to_queue(filter, 0));
  if (packets::Interface::find(port.interface).is_ethernet) {
    port.rules.push_back(PacketRule::to_queue("vlan and (" + filter + ")", 0));
  }
  // Neighbour solicitations go to a multicast group that the host has not joined.
  port.promiscuous = port.promiscuous || !request.ping_address->is_v4();
}

}  // namespace

std::vector<Flag> packets_flags() {
  using enum Flag::Takes;
  return {
      {"--read", one, "FILE", "A pcap or pcapng file; - is standard input"},
      {"--interface", one, "NAME", "A network interface; needs root or CAP_NET_RAW"},
      {"--udp", one, "ADDRESS:PORT", "A UDP socket, or a multicast group to join"},
      {"--source", one, "auto|xdp|packet-socket",
       "For an interface. xdp, which auto prefers if there are rules, takes the packets that "
       "match away from the host; packet-socket only copies"},
      {"--rule", several, "'FILTER [=> ACTION]'",
       "A tcpdump filter, then 'queue N', 'queues N-M' or 'drop'. The first to match decides"},
      {"--pattern", several, "TEXT", "Search payloads for this"},
      {"--pattern-hex", several, "HEX", "Search payloads for these bytes"},
      {"--answer-ping", one, "ADDRESS", "Answer ping for an address that the host does not own"},
      {"--write", one, "FILE", "With --read and --answer-ping: a pcap file for the answers"},
      {"--count", one, "N", "Stop after so many packets"},
      {"--duration", one, "TIME", "Stop after so long; otherwise at Ctrl-C"},
      {"--on", one, "auto|gpu|cpu", "Where packets are analysed"},
      {"--flows", one, "N|all", "How many of the largest flows to list (20; all with --json)"},
      {"--max-flows", one, "N", "How many flows to keep count of (1048576)"},
      {"--buffer", one, "SIZE", "The operating system's buffer (32 MiB)"},
      {"--promiscuous", nothing, "", "Also receive frames that are for other hosts"},
      {"--outgoing", nothing, "", "Also receive what this host sends"},
      {"--json", nothing, "", "Print JSON in place of the tables"},
  };
}

PacketsRequest packets_request(const GivenFlags& given) {
  PacketsRequest request;
  PacketPortOptions& port = request.port;
  const auto value = [&](std::string_view name) { return value_of(given, name); };
  if (const auto* text = value("--read")) port.file = *text;
  if (const auto* text = value("--interface")) port.interface = base::trim(*text);
  if (const auto* text = value("--udp")) port.udp = *text;
  if (const auto* text = value("--write")) port.output_file = *text;
  if (port.file.empty() == (port.interface.empty() && port.udp.empty())) {
    base::fail(
        "packets needs one source; give --read FILE, --interface NAME or --udp ADDRESS:PORT");
  }
  port.source = source_named(value("--source"));
  port.promiscuous = given.contains("--promiscuous");
  port.outgoing = given.contains("--outgoing");
  port.send_queues = 0;
  if (const auto* text = value("--answer-ping")) {
    add_ping(*text, request);
  } else if (!port.output_file.empty()) {
    base::fail("--write saves the answers to ping; give --answer-ping too, or leave it out");
  }
  for (const std::string& text : values_of(given, "--rule")) {
    port.rules.push_back(PacketRule::parse(text));
  }
  if (const auto* text = value("--count")) {
    port.packet_limit = base::parse_count("--count", *text, 1, 1'000'000'000'000'000);
  }
  if (const auto* text = value("--buffer")) {
    port.source_buffer = base::parse_size("--buffer", *text, kMinPacketBuffer, kMaxPacketBuffer);
  }
  if (const auto* text = value("--duration")) {
    request.duration = base::parse_duration("--duration", *text);
  }
  if (const auto* text = value("--max-flows")) {
    request.max_flows = base::parse_count("--max-flows", *text, 1, kMostFlows);
  }
  request.json = given.contains("--json");
  if (const auto* text = value("--flows"); text != nullptr && word_of(text) != "all") {
    request.flows_shown = base::parse_count("--flows", *text, 0, kMostFlows);
  } else if (text != nullptr || request.json) {
    request.flows_shown = kMostFlows;
  }
  request.patterns = patterns_in(given);
  choose_place(value("--on"), request);
  return request;
}

}  // namespace wv::cli
