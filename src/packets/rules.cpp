#include "packets/rules.hpp"

#include <algorithm>
#include <new>
#include <string>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace wv {

PacketRule PacketRule::to_queue(std::string filter, std::uint32_t queue) {
  return {std::move(filter), queue, 1};
}

PacketRule PacketRule::spread(std::string filter, std::uint32_t first_queue, std::uint32_t queues) {
  if (queues == 0) base::fail("cannot spread packets over 0 queues; use PacketRule::drop");
  return {std::move(filter), first_queue, queues};
}

PacketRule PacketRule::drop(std::string filter) { return {std::move(filter), 0, 0}; }

PacketRule PacketRule::parse(std::string_view text) {
  const std::size_t arrow = text.find("=>");
  std::string filter(base::trim(text.substr(0, arrow)));
  if (arrow == std::string_view::npos) return to_queue(std::move(filter), 0);
  const std::string action = base::to_lower(base::trim(text.substr(arrow + 2)));
  if (action == "drop") return drop(std::move(filter));
  if (!action.starts_with("queue")) {
    base::fail(
        "the rule {} has no known action; end it with '=> queue 2', '=> queues 0-3' or '=> drop'",
        base::quote(text));
  }
  const auto range = std::string_view(action).substr(action.starts_with("queues") ? 6 : 5);
  const std::size_t dash = range.find('-');
  const std::string what = fmt::format("the queue of the rule {}", base::quote(text));
  const auto number = [&](std::string_view digits, std::uint32_t least) {
    return static_cast<std::uint32_t>(base::parse_count(what, digits, least, kMaxPacketQueues - 1));
  };
  const std::uint32_t first = number(range.substr(0, dash), 0);
  const std::uint32_t last =
      dash == std::string_view::npos ? first : number(range.substr(dash + 1), first);
  return spread(std::move(filter), first, last - first + 1);
}

namespace packets {
namespace {

bool jumps_back(const bpf_insn& step) {
  return step.code == (BPF_JMP | BPF_JA) && static_cast<std::int32_t>(step.k) < 0;
}

/// 'protochain' compiles to a loop, which XDP forbids and which some packets never leave. Here each
/// jump back lands in a further copy of the program, and one in the last copy fails the filter.
std::vector<bpf_insn> without_loops(const std::vector<bpf_insn>& program) {
  constexpr std::uint32_t kMostTurns = 16;
  if (std::ranges::none_of(program, jumps_back)) return program;
  std::vector<bpf_insn> unrolled;
  for (std::uint32_t turn = 0; turn <= kMostTurns; ++turn) {
    for (bpf_insn step : program) {
      if (jumps_back(step) && turn == kMostTurns) step = {BPF_RET | BPF_K, 0, 0, 0};
      if (jumps_back(step)) step.k += static_cast<std::uint32_t>(program.size());
      unrolled.push_back(step);
    }
  }
  return unrolled;
}

std::vector<bpf_insn> compile_filter(pcap_t* handle, const std::string& filter) {
  bpf_program compiled{};
  const auto compiles = [&](const std::string& text) {
    return pcap_compile(handle, &compiled, text.c_str(), 1, PCAP_NETMASK_UNKNOWN) == 0;
  };
  // libpcap knows its keywords only in lower case.
  if (const std::string lower = base::to_lower(filter);
      !compiles(filter) && (lower == filter || !compiles(lower))) {
    base::fail(
        "bad filter {}: {}; write it as for tcpdump, such as 'udp dst port 5000' or 'host "
        "10.0.0.1', and see `man pcap-filter`",
        base::quote(filter), pcap_geterr(handle));
  }
  std::vector<bpf_insn> program(compiled.bf_insns, compiled.bf_insns + compiled.bf_len);
  pcap_freecode(&compiled);
  constexpr std::uint32_t kSocketFacts = 0xfffff000;  // Linux's "offsets" for what no packet holds.
  for (const bpf_insn& step : program) {
    if (BPF_CLASS(step.code) == BPF_LD && BPF_MODE(step.code) == BPF_ABS &&
        step.k >= kSocketFacts) {
      base::fail(
          "bad filter {}: rules see only a packet's bytes, so 'inbound', 'outbound' and 'ifindex' "
          "cannot work; match on addresses",
          base::quote(filter));
    }
  }
  return without_loops(program);
}

bool matches(const Rules::Rule& rule, const Packet& packet) {
  if (rule.program.empty()) return true;
  const bpf_program program{static_cast<u_int>(rule.program.size()),
                            const_cast<bpf_insn*>(rule.program.data())};
  pcap_pkthdr header{};
  header.caplen = packet.length;
  header.len = packet.wire_length;
  return pcap_offline_filter(&program, &header, reinterpret_cast<const u_char*>(packet.data)) != 0;
}

}  // namespace

PcapHandle pcap_without_source(int link) {
  pcap_t* handle =
      pcap_open_dead_with_tstamp_precision(link, kMaxPacketSize, PCAP_TSTAMP_PRECISION_NANO);
  if (handle == nullptr) throw std::bad_alloc();
  return {handle, pcap_close};
}

Rules::Rules(std::span<const PacketRule> rules) {
  if (rules.size() > kMaxPacketRules) {
    base::fail("a port takes at most {} rules, not {}; join filters with 'or'", kMaxPacketRules,
               rules.size());
  }
  for (const PacketRule& rule : rules) {
    if (rule.filter.size() > kMaxFilterLength || rule.filter.find('\0') != std::string::npos) {
      base::fail("bad filter {}: it must be text of at most {} characters; split it into rules",
                 base::quote(rule.filter), kMaxFilterLength);
    }
    if (rule.queues != 0) {
      const std::uint64_t end = std::uint64_t{rule.first_queue} + rule.queues;
      if (end > kMaxPacketQueues) {
        base::fail("the rule {} names queue {}; use queues 0 to {}", base::quote(rule.filter),
                   end - 1, kMaxPacketQueues - 1);
      }
      queues_ = std::max(queues_, static_cast<std::uint32_t>(end));
      last_steering_ = size();
    }
    rules_.push_back({rule, {}});
  }
  if (rules_.empty()) rules_.emplace_back();
}

void Rules::compile(pcap_t* handle) {
  for (Rule& rule : rules_) {
    if (!base::trim(rule.filter).empty()) rule.program = compile_filter(handle, rule.filter);
  }
}

std::uint32_t Rules::match(const Packet& packet) const {
  std::uint32_t index = 0;
  while (index < size() && !matches(rules_[index], packet)) ++index;
  return index;
}

std::uint32_t Rules::match_steered(const Packet& packet) const {
  for (std::uint32_t index = 0; index < last_steering_; ++index) {
    if (rules_[index].queues != 0 && matches(rules_[index], packet)) return index;
  }
  return last_steering_;
}

}  // namespace packets
}  // namespace wv
