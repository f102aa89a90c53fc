// The host's side of packet processing: a source of packets, the rules that steer them, and the
// queues from which kernels and CPU threads take them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "warpverbs/error.hpp"
#include "warpverbs/packet.hpp"
#include "warpverbs/settings.hpp"

namespace wv {

class BatchRing;
class PacketReceiver;
class PacketSender;
namespace packets {
class Port;
}

enum class PacketSource : std::uint8_t {
  automatic,
  xdp,            ///< AF_XDP. It *takes* the packets that match a rule; the host gets the rest.
  packet_socket,  ///< It *copies*: the host still gets every packet, even those of a drop rule.
  udp,            ///< A UDP socket, which needs no privilege. Datagrams are given frames' headers.
  file,           ///< pcap or pcapng. It waits for a full queue, and drops nothing.
};

/// "auto", "xdp", "packet-socket", "udp" or "file".
const char* to_string(PacketSource source) noexcept;

/// The first rule whose filter matches a packet decides where it goes.
struct PacketRule {
  /// In tcpdump's syntax; see pcap-filter(7). An empty one matches everything.
  std::string filter;
  /// It goes to one of `queues` queues from `first_queue`, by `flow_hash`. With none it is dropped.
  std::uint32_t first_queue = 0;
  std::uint32_t queues = 1;

  static PacketRule to_queue(std::string filter, std::uint32_t queue);
  static PacketRule spread(std::string filter, std::uint32_t first_queue, std::uint32_t queues);
  static PacketRule drop(std::string filter);
  /// "FILTER", "FILTER => queue 2", "FILTER => queues 0-3" or "FILTER => drop". Throws `Error`.
  static PacketRule parse(std::string_view text);
};

struct PacketPortOptions {
  /// Set one of these three. A multicast `udp` group may also name the `interface` to join on.
  std::string interface;
  std::string udp;   ///< "0.0.0.0:5000", "[::1]:5000" or "239.1.2.3:5000". Port 0 takes a free one.
  std::string file;  ///< "-" is standard input.

  /// For an interface. `automatic` is `xdp` if there are rules and it can be had, and otherwise
  /// `packet_socket`; so without rules the host keeps its traffic.
  PacketSource source = PacketSource::automatic;
  bool promiscuous = false;
  bool outgoing = false;  ///< Also receive what this host sends, which takes a packet socket.
  /// For a file: a pcap file that gets the frames which are sent. Without it there is no send
  /// queue.
  std::string output_file;

  /// Without any, every packet goes to queue 0. There are as many queues as they name.
  std::vector<PacketRule> rules;
  /// `gpu` is the calling thread's GPU, and lets each queue choose. `cpu` needs no CUDA.
  RunsOn runs_on = RunsOn::gpu;
  /// The source ends once so many packets are received; later ones are not offered. Zero sets none.
  std::uint64_t packet_limit = 0;

  /// A receive queue is full at either limit. Depths are rounded up to a power of two.
  std::uint32_t receive_depth = 32768;
  std::uint64_t receive_buffer = 16U << 20;  ///< Bytes; at least 1 MiB.
  std::uint64_t source_buffer = 32U << 20;   ///< The same, to ask of the operating system.
  std::uint32_t send_queues = 1;
  std::uint32_t send_depth = 1024;
  /// The longest frame to send. Zero is the interface's MTU and headers, or 9,216 on loopback
  /// and for the other sources.
  std::uint32_t send_size = 0;
};

struct PacketPortInfo {
  enum class State : std::uint8_t {
    open,
    ended,      ///< By `close`, the packet limit or the end of the file.
    cut_short,  ///< The file ends in the middle of a packet. Those before it were received.
    failed,     ///< The file is damaged, or the interface has gone.
  };

  PacketSource source = PacketSource::automatic;  ///< The one in use.
  std::string name;    ///< The interface, the file, or the address and port that are bound.
  std::string detail;  ///< How it works, and why nothing faster was chosen.
  LinkType link = LinkType::ethernet;
  std::uint64_t mac_address = 0;  ///< The interface's, in the low 48 bits.
  std::uint32_t receive_queues = 0;
  std::uint32_t send_queues = 0;
  std::uint32_t send_size = 0;
  State state = State::open;
  std::string problem;  ///< The cause and the remedy, for `cut_short` and `failed`.
};

/// `offered == received + dropped` in every reading. A packet that is still in the operating
/// system's buffer is in none of them yet; after `PacketPort::close` there is no such packet.
struct PacketCounters {
  struct Queue {
    std::uint64_t received = 0;
    std::uint64_t dropped = 0;  ///< Because it was full: its reader is too slow.
  };

  std::uint64_t offered = 0;         ///< Packets for the queues.
  std::uint64_t received = 0;        ///< Put in one, to be taken by a `PacketReceiver`.
  std::uint64_t received_bytes = 0;  ///< On the wire.
  std::uint64_t dropped = 0;
  /// The part of `dropped` that overflowed `source_buffer`. Except under AF_XDP the rules never saw
  /// these packets, so some may have been for no queue.
  std::uint64_t dropped_by_source = 0;
  std::vector<Queue> queues;

  std::vector<std::uint64_t> rule_matches;  ///< For each rule, drop rules too.
  std::uint64_t unmatched = 0;

  std::uint64_t sent = 0;
  /// Frames that the operating system refused, that were due over `kMaxSendDelay` ahead, or that
  /// were still waiting when the port closed.
  std::uint64_t send_failures = 0;
};

/// It receives from the moment it is made, on a thread of its own. Any thread may call it. It must
/// outlive the use of its handles and batches: `close` it, let the kernels end, then destroy it.
class PacketPort {
 public:
  /// Throws `Error` for a bad option or filter, or a missing privilege. Of the settings it uses
  /// `timeout`, `spin`, `idle_poll` and `log`.
  explicit PacketPort(const PacketPortOptions& options,
                      const Settings& settings = Settings::from_environment());
  PacketPort(PacketPort&& other) noexcept;
  PacketPort& operator=(PacketPort&& other) noexcept;
  ~PacketPort();

  /// A queue is used where the port's `runs_on` says, or where its first handle does. These throw
  /// `Error` for another place after that, and for a queue that does not exist.
  PacketReceiver receiver(std::uint32_t queue = 0);
  PacketReceiver receiver(std::uint32_t queue, RunsOn runs_on);
  PacketSender sender(std::uint32_t queue = 0);
  PacketSender sender(std::uint32_t queue, RunsOn runs_on);

  /// A ring for `depth` batches, which lasts as long as the port. Make it before kernels start.
  BatchRing create_ring(std::uint32_t depth, RunsOn from, RunsOn to);

  /// Stops the source, and sends the frames that are due. Receivers get the packets that are left
  /// and then `Status::closed`, which senders get at once. Rings stay open.
  void close();

  PacketPortInfo info() const;
  PacketCounters counters() const;

 private:
  packets::Port& port() const;

  std::unique_ptr<packets::Port> port_;
};

}  // namespace wv
