#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace wv {

/// The way that a queue's data takes.
enum class Path : std::uint8_t { automatic, roce, verbs, local };

/// "auto", "roce", "verbs" or "local".
const char* to_string(Path path) noexcept;

enum class LogLevel : std::uint8_t { off, error, warning, info, debug };

/// What a sender does when the network marks its packets. With `off` they are not ECN-capable.
enum class CongestionControl : std::uint8_t { dcqcn, off };

/// How lost packets are sent again. `selective` needs a warpverbs peer that has it too.
enum class Recovery : std::uint8_t { selective, go_back_n };

/// Damage done on purpose to the packets that a NIC sends. Each is a probability from 0 to 1.
struct Faults {
  double drop = 0;
  double reorder = 0;
  double duplicate = 0;
  double corrupt = 0;
  std::uint64_t seed = 1;

  bool any() const { return drop > 0 || reorder > 0 || duplicate > 0 || corrupt > 0; }
};

struct PortRange {
  std::uint16_t first = 0;
  std::uint16_t last = 0;  ///< Inclusive.
};

/// How a NIC is set up. Each field has an environment variable: `WARPVERBS_` and its name in
/// capitals. docs/settings.md has the spellings and limits.
struct Settings {
  /// A local IP address or interface name. Empty means loopback, or, in a `World` that spans
  /// hosts, the address that routes to the other ranks. Several, with commas, are rails.
  std::string address;
  Path path = Path::automatic;
  /// For the `verbs` path: NAME, NAME:PORT or NAME:PORT:GID_INDEX. What is left out is chosen.
  std::string device;
  /// UDP ports. A NIC takes the first that is free; peers other than warpverbs need 4791.
  PortRange ports{4791, 4822};
  /// The largest payload of a packet: 256, 512, 1024, 2048 or 4096. Zero finds it by probing.
  std::uint32_t mtu = 0;
  /// Sockets, each with a progress thread. Zero follows the cores that this process may use.
  std::uint32_t lanes = 0;
  /// Processes that share this host's cores. `World` fills it in from the launcher.
  std::uint32_t local_ranks = 1;
  /// Bytes to ask for as each lane's socket receive buffer, as `SO_RCVBUF` reports them.
  std::uint64_t receive_buffer = 8U << 20;

  CongestionControl congestion_control = CongestionControl::dcqcn;
  Recovery recovery = Recovery::selective;
  /// The class of data and acknowledgements, from 0 to 63. Match the network's lossless class.
  std::uint32_t dscp = 0;
  /// Their socket priority, from 0 to 7; on the verbs path, the service level. Unset, it follows
  /// from the DSCP.
  std::optional<std::uint32_t> priority;
  /// The same two for congestion notifications, which should overtake data.
  std::uint32_t notification_dscp = 48;
  std::optional<std::uint32_t> notification_priority;

  /// The default for waits, and how long a peer that answers may hold up an operation.
  std::chrono::nanoseconds timeout = std::chrono::seconds(30);
  /// How long a peer may stay silent before it counts as dead.
  std::chrono::nanoseconds peer_timeout = std::chrono::seconds(5);
  /// How long connecting a queue probes a path that does not answer.
  std::chrono::nanoseconds connect_timeout = std::chrono::seconds(10);
  /// How long an idle progress thread or a CPU wait polls before it sleeps.
  std::chrono::nanoseconds spin = std::chrono::milliseconds(1);
  /// The longest sleep of a lane that kernels post to, since a kernel cannot wake a thread.
  std::chrono::nanoseconds idle_poll = std::chrono::milliseconds(4);

  LogLevel log = LogLevel::warning;
  /// A pcap file to write every packet to. `%p` in the name becomes the process ID.
  std::string capture;
  Faults faults;

  /// The defaults, changed by the `WARPVERBS_*` variables. Throws `Error` for a bad value, and
  /// for a variable with that prefix that is no setting, naming the nearest one.
  static Settings from_environment();

  /// Sets one field from text, as the environment would: `set("timeout", "2.5 s")`.
  void set(std::string_view name, std::string_view value);

  /// Throws `Error` if a field is outside its limits. A `Nic` calls this itself.
  void validate() const;
};

}  // namespace wv
