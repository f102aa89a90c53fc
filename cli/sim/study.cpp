#include "sim/study.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "sim/values.hpp"
#include "transport/dcqcn.hpp"

namespace wv::cli::simulator {
namespace {

using namespace std::chrono_literals;
using Text = SimFlags::Text;

constexpr double kPapersRate = 40 * sim::kGigabit;
constexpr std::uint64_t kMostBuffer = 1U << 30;
constexpr std::size_t kMostRuns = 64;
constexpr std::uint64_t kMostOpenConnections = 32'768;
constexpr double kMostPackets = 4e9;

std::uint32_t count_or(std::string_view flag, const Text& text, std::uint32_t most,
                       std::uint32_t fallback) {
  return text ? static_cast<std::uint32_t>(base::parse_count(flag, *text, 1, most)) : fallback;
}

Duration time_or(std::string_view flag, const Text& text, Duration most, Duration fallback) {
  return text ? parse_time(flag, *text, 0s, most) : fallback;
}

std::optional<std::uint64_t> bytes_of(std::string_view flag, const Text& text,
                                      std::uint64_t least = 0) {
  if (!text) return std::nullopt;
  return base::parse_size(flag, *text, least, kMostBuffer);
}

/// The paper's buffers, for links that may be faster than its own.
std::uint64_t in_proportion(std::uint64_t bytes, double rate) {
  return static_cast<std::uint64_t>(static_cast<double>(bytes) * std::max(rate / kPapersRate, 1.0));
}

sim::Marking read_marking(const SimFlags& flags, double rate) {
  sim::Marking red;
  red.least = bytes_of("--ecn-min", flags.ecn_min).value_or(in_proportion(red.least, rate));
  red.most = bytes_of("--ecn-max", flags.ecn_max).value_or(in_proportion(red.most, rate));
  if (red.least > red.most) {
    base::fail("--ecn-min {} is above --ecn-max {}; give both, equal for a step",
               base::format_size(red.least), base::format_size(red.most));
  }
  if (flags.ecn_probability) {
    red.probability = base::parse_probability("--ecn-probability", *flags.ecn_probability);
  }
  red.on_arrival = flags.ecn_at && parse_name("--ecn-at", *flags.ecn_at, kMarkingPlaces) == 1;
  return red;
}

sim::FlowControl read_flow_control(const SimFlags& flags) {
  constexpr auto kStates = std::to_array<std::string_view>({"on", "off"});
  const bool enabled = !flags.pfc || parse_name("--pfc", *flags.pfc, kStates) == 0;
  if (!enabled && (flags.pfc_threshold || flags.pfc_headroom || flags.receiver_pause)) {
    base::fail("--pfc-threshold, --pfc-headroom and --receiver-pause need --pfc on");
  }
  return {enabled, bytes_of("--pfc-threshold", flags.pfc_threshold, 8 << 10),
          bytes_of("--pfc-headroom", flags.pfc_headroom)};
}

sim::FabricModel read_fabric(const SimFlags& flags, bool incast) {
  sim::FabricModel fabric;
  sim::Topology& topology = fabric.topology;
  topology.rails = count_or("--rails", flags.rails, 8, incast ? 1 : 8);
  topology.hosts_per_leaf = count_or("--hosts-per-leaf", flags.hosts_per_leaf, 1024, 32);
  topology.spines =
      count_or("--spines", flags.spines, 128, std::min(topology.hosts_per_leaf, 128U));
  fabric.link_rate = parse_rate("--link-rate", flags.link_rate.value_or(incast ? "40G" : "400G"));
  if (flags.bottleneck) fabric.bottleneck = parse_rate("--bottleneck", *flags.bottleneck);
  fabric.delay = time_or("--delay", flags.delay, 100ms, fabric.delay);
  fabric.mtu = static_cast<std::uint32_t>(
      base::parse_size("--mtu", flags.mtu.value_or(incast ? "1k" : "4k"), 0, kMostBuffer));
  if (!std::has_single_bit(fabric.mtu) || fabric.mtu < wire::kMinMtu ||
      fabric.mtu > wire::kMaxMtu) {
    base::fail("--mtu: RoCE has no MTU of {}; use 256, 512, 1024, 2048 or 4096", fabric.mtu);
  }
  const double rate = fabric.bottleneck.value_or(fabric.link_rate);
  fabric.buffer =
      bytes_of("--buffer", flags.buffer, 16 << 10).value_or(in_proportion(fabric.buffer, rate));
  fabric.marking = read_marking(flags, rate);
  fabric.flow_control = read_flow_control(flags);
  if (flags.loss) fabric.loss = base::parse_probability("--loss", *flags.loss);
  if (fabric.loss > 0.2) {
    base::fail("--loss: {:g}% is too much; give at most 20%, as in 1% or 0.01", 100 * fabric.loss);
  }
  if (flags.seed) fabric.seed = base::parse_count("--seed", *flags.seed, 0, UINT32_MAX);
  return fabric;
}

sim::TransportModel read_transport(const SimFlags& flags) {
  return {
      .selective_repeat = !flags.recovery || base::to_lower(*flags.recovery) == "selective" ||
                          parse_name("--recovery", *flags.recovery, kRecoveries) == 0,
      .window = count_or("--window", flags.window, transport::kMaxWindow, transport::kMaxWindow),
      .burst = time_or("--burst", flags.burst, 10ms, 0s)};
}

std::vector<Control> read_controls(const SimFlags& flags, bool incast) {
  const std::string text = flags.congestion_control.value_or(incast ? "dcqcn,none" : "dcqcn");
  std::vector<Control> controls;
  for (const std::string_view item : base::split(text, ',')) {
    const auto control =
        base::to_lower(item) == "off"
            ? Control::none
            : static_cast<Control>(parse_name("--congestion-control", item, kControls));
    if (std::ranges::count(controls, control) == 0) controls.push_back(control);
  }
  if (controls.empty()) base::fail("--congestion-control: give {}", fmt::join(kControls, ", "));
  return controls;
}

transport::MakeRateControl make_control(Control control, double line_rate) {
  if (control == Control::none) return {};
  if (control == Control::dcqcn_scaled) return transport::dcqcn({});
  transport::DcqcnParameters parameters{.line_rate = line_rate};
  parameters.additive_step *= line_rate / kPapersRate;
  parameters.hyper_step *= line_rate / kPapersRate;
  return transport::dcqcn(parameters);
}

void read_traffic(const SimFlags& flags, Study& study) {
  for (const SimFlag& flag : kSimFlags) {
    const SimFlag::For other = study.is_incast() ? SimFlag::For::all_to_all : SimFlag::For::incast;
    if (flag.scenario == other && flags.*flag.text) {
      base::fail("{} applies only to {}; leave it out", flag.name,
                 study.is_incast() ? "all-to-all and rails" : "incast");
    }
  }
  sim::Incast& incast = study.incast;
  incast.warm_up = time_or("--warm-up", flags.warm_up, 10min, incast.warm_up);
  if (flags.duration) incast.duration = parse_time("--duration", *flags.duration, 1us, 10min);
  incast.stagger = time_or("--stagger", flags.stagger, 10s, 0s);
  incast.receiver_pause = time_or("--receiver-pause", flags.receiver_pause, 10min, 0s);
  const bool striped = study.scenario == Scenario::rails;
  study.all_to_all = {
      base::parse_size("--size", flags.size.value_or(striped ? "256M" : "256k"), 1, 64ULL << 30),
      count_or("--rounds-at-once", flags.rounds_at_once, 64, striped ? 1 : 4), striped};
}

/// Fills in what follows from the run's model.
void size_up(const Study& study, Run& run) {
  const sim::FabricModel& fabric = run.model.fabric;
  const sim::Topology& topology = fabric.topology;
  if (study.is_incast()) {
    const sim::Incast& incast = study.incast;
    run.senders = topology.hosts - 1;
    const Duration time = incast.stagger * (run.senders - 1) + incast.warm_up + incast.duration;
    run.packets = std::chrono::duration<double>(time).count() * topology.rails *
                  fabric.bottleneck.value_or(fabric.link_rate) / fabric.mtu;
    return;
  }
  run.senders = study.all_to_all.striped ? topology.hosts : topology.nics();
  const std::uint32_t peers = run.senders - run.senders / topology.hosts;
  const auto open = std::uint64_t{run.senders} * std::min(study.all_to_all.rounds_at_once, peers);
  if (open > kMostOpenConnections) {
    base::fail("{} connections would be open at once, and the limit is {}; lower --rounds-at-once",
               open, kMostOpenConnections);
  }
  run.packets =
      std::ceil(static_cast<double>(study.all_to_all.size) / fabric.mtu + 1) * run.senders * peers;
}

}  // namespace

Study plan_study(const SimFlags& flags) {
  if (!flags.scenario) base::fail("name a scenario: {}", fmt::join(kScenarios, ", "));
  Study study;
  study.scenario = static_cast<Scenario>(parse_name("SCENARIO", *flags.scenario, kScenarios));
  read_traffic(flags, study);
  sim::Model model{read_fabric(flags, study.is_incast()), read_transport(flags)};
  if (!model.transport.selective_repeat && model.fabric.topology.rails > 1 &&
      study.scenario != Scenario::all_to_all) {
    base::fail("a connection over several rails needs selective repeat; give --rails 1");
  }
  const std::vector<Control> controls = read_controls(flags, study.is_incast());
  const std::vector<std::uint32_t> counts =
      study.is_incast()
          ? parse_counts("--senders", flags.senders.value_or("8"), 1, 512)
          : parse_counts("--hosts", flags.hosts.value_or(study.all_to_all.striped ? "4" : "8"), 2,
                         1024);
  if (counts.size() * controls.size() > kMostRuns) {
    base::fail("that is {} runs, and the limit is {}; give fewer values of {}",
               counts.size() * controls.size(), kMostRuns,
               study.is_incast() ? "--senders" : "--hosts");
  }
  double packets = 0;
  for (const Control control : controls) {
    model.transport.rate_control = make_control(control, model.fabric.link_rate);
    for (const std::uint32_t count : counts) {
      model.fabric.topology.hosts = study.is_incast() ? count + 1 : count;
      study.runs.push_back({model, control});
      size_up(study, study.runs.back());
      packets += study.runs.back().packets;
    }
  }
  if (packets > kMostPackets) {
    base::fail("that is about {:.0f} billion packets, and the limit is {:.0f} billion; lower {}",
               std::ceil(packets / 1e9), kMostPackets / 1e9,
               study.is_incast() ? "--duration, --warm-up or --stagger" : "--size or --hosts");
  }
  return study;
}

}  // namespace wv::cli::simulator
