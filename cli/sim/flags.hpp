#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace wv::cli {

/// The command line of `warpverbs sim`, as it was typed.
struct SimFlags {
  using Text = std::optional<std::string>;

  Text scenario;
  Text senders, warm_up, duration, stagger, bottleneck, receiver_pause;
  Text hosts, size, rounds_at_once;
  Text rails, hosts_per_leaf, spines, link_rate, delay, mtu, buffer, loss;
  Text ecn_min, ecn_max, ecn_probability, ecn_at, pfc, pfc_threshold, pfc_headroom;
  Text congestion_control, recovery, window, burst;
  Text seed, svg;
  bool json = false;
};

struct SimFlag {
  enum class For : std::uint8_t { any, incast, all_to_all };

  const char* name;
  SimFlags::Text SimFlags::*text;
  const char* form;
  const char* help;
  For scenario = For::any;
};

inline constexpr auto kSimFlags = std::to_array<SimFlag>({
    {"SCENARIO", &SimFlags::scenario, "",
     "incast, all-to-all (between NICs) or rails (between hosts, striped over their NICs)"},
    {"--senders", &SimFlags::senders, "COUNTS",
     "Incast: 1 to 512, a list 2,8 or a range 2-19 (default: 8)", SimFlag::For::incast},
    {"--warm-up", &SimFlags::warm_up, "TIME",
     "Incast: before the measurement, up to 10min (default: 100ms)", SimFlag::For::incast},
    {"--duration", &SimFlags::duration, "TIME",
     "Incast: of the measurement, 1us to 10min (default: 100ms)", SimFlag::For::incast},
    {"--stagger", &SimFlags::stagger, "TIME",
     "Incast: between the senders' starts, up to 10s (default: 0)", SimFlag::For::incast},
    {"--bottleneck", &SimFlags::bottleneck, "RATE",
     "Incast: of the receiver's links (default: the link rate)", SimFlag::For::incast},
    {"--receiver-pause", &SimFlags::receiver_pause, "TIME",
     "Incast: the receiver pauses its links for so long after the warm-up", SimFlag::For::incast},
    {"--hosts", &SimFlags::hosts, "COUNTS",
     "All-to-all, rails: 2 to 1024, a list or a range (default: 8; 4 for rails)",
     SimFlag::For::all_to_all},
    {"--size", &SimFlags::size, "SIZE",
     "All-to-all, rails: to each peer, 1 B to 64 GiB (default: 256k; 256M for rails)",
     SimFlag::For::all_to_all},
    {"--rounds-at-once", &SimFlags::rounds_at_once, "N",
     "All-to-all, rails: peers written to at once, 1 to 64 (default: 4; 1 for rails)",
     SimFlag::For::all_to_all},
    {"--rails", &SimFlags::rails, "N", "NICs in a host, 1 to 8 (default: 8; 1 for incast)"},
    {"--hosts-per-leaf", &SimFlags::hosts_per_leaf, "N", "1 to 1024 (default: 32)"},
    {"--spines", &SimFlags::spines, "N", "1 to 128 (default: the hosts per leaf, if no more)"},
    {"--link-rate", &SimFlags::link_rate, "RATE",
     "10Mb/s to 3.2Tb/s (default: 400Gb/s; 40Gb/s for incast)"},
    {"--delay", &SimFlags::delay, "TIME", "Of each link, one way, up to 100ms (default: 1us)"},
    {"--mtu", &SimFlags::mtu, "SIZE",
     "256, 512, 1024, 2048 or 4096 (default: 4096; 1024 for incast)"},
    {"--buffer", &SimFlags::buffer, "SIZE",
     "Shared in a switch, 16k to 1G (default: 6M, and more in proportion above 40Gb/s)"},
    {"--loss", &SimFlags::loss, "SHARE", "Of packets, at random, up to 20% (default: 0)"},
    {"--ecn-min", &SimFlags::ecn_min, "SIZE",
     "The queue at which marking starts (default: 5k, in proportion like --buffer)"},
    {"--ecn-max", &SimFlags::ecn_max, "SIZE",
     "The queue above which all is marked (default: 200k, likewise)"},
    {"--ecn-probability", &SimFlags::ecn_probability, "SHARE",
     "Marked just below --ecn-max (default: 1%)"},
    {"--ecn-at", &SimFlags::ecn_at, "departure|arrival",
     "When a queue marks a packet (default: departure)"},
    {"--pfc", &SimFlags::pfc, "on|off", "Priority flow control (default: on)"},
    {"--pfc-threshold", &SimFlags::pfc_threshold, "SIZE",
     "Bytes from one port at which it is paused (default: the free buffer)"},
    {"--pfc-headroom", &SimFlags::pfc_headroom, "SIZE",
     "For what a port sends after that (default: just enough)"},
    {"--congestion-control", &SimFlags::congestion_control, "NAMES",
     "dcqcn, dcqcn-scaled (as on sockets) or none, or a list (default: dcqcn; for incast also "
     "none)"},
    {"--recovery", &SimFlags::recovery, "selective-repeat|go-back-n",
     "From loss (default: selective-repeat)"},
    {"--window", &SimFlags::window, "N", "Packets in flight, 1 to 4096 (default: 4096)"},
    {"--burst", &SimFlags::burst, "TIME",
     "Paced senders wake up to this late and catch up, up to 10ms (default: 0)"},
    {"--seed", &SimFlags::seed, "N", "For marks, losses and ECMP (default: 1)"},
    {"--svg", &SimFlags::svg, "FILE", "Plot rates and queue depth there"},
});

/// Runs `warpverbs sim`. Throws `Error`.
void run_sim(const SimFlags& flags);

}  // namespace wv::cli
