#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace wv {

/// One end of a reliable connection, in the terms that verbs programs exchange.
struct RoceEndpoint {
  std::string ip;                  ///< The GID, as an IPv4 or IPv6 address.
  std::uint32_t queue_number = 0;  ///< `qp_num`.
  std::uint32_t first_psn = 0;     ///< `sq_psn`: the first sequence number that this end sends.
  std::uint32_t mtu = 1024;        ///< The largest that this end can use, in bytes.
  std::uint32_t max_reads = 1;     ///< `max_dest_rd_atomic`: reads and atomics it serves at once.
  std::uint16_t port = 4791;
  std::uint16_t lid = 0;  ///< On InfiniBand, which only the verbs path reaches; otherwise zero.
};

/// What a peer needs to connect to a queue. Exchange it by any means, as `to_string` text.
/// Treat it like a password: whoever knows it can take the peer's place.
class Address {
 public:
  /// What the two ends of a queue on the verbs path need besides its queue pair.
  struct Verbs {
    std::uint32_t tunnel_queue = 0;  ///< Zero on any other path.
    std::uint32_t notes_key = 0;
    std::uint64_t notes_address = 0;
    bool has_atomics = false;
  };

  /// What only warpverbs peers tell each other.
  struct Extension {
    std::uint32_t token = 0;           ///< Authorises probes. Zero for any other peer.
    std::uint32_t receive_buffer = 0;  ///< Socket bytes behind the queue, which size the window.
    Verbs verbs{};
  };

  /// A peer that is not warpverbs, such as a hardware NIC or Soft-RoCE. Its path cannot be probed,
  /// so both ends must be given the same MTU. Throws `Error` if a field is out of range.
  explicit Address(RoceEndpoint endpoint) : Address(std::move(endpoint), Extension()) {}
  Address(RoceEndpoint endpoint, Extension extension);

  /// Reads `to_string` text, ignoring white space round it. Throws `Error` for anything else.
  static Address parse(std::string_view text);

  /// One line of printable ASCII without spaces, under 200 characters.
  std::string to_string() const;

  const RoceEndpoint& roce() const { return roce_; }
  const Extension& extension() const { return extension_; }
  bool is_warpverbs() const { return extension_.token != 0; }
  bool is_verbs() const { return extension_.verbs.tunnel_queue != 0; }

 private:
  RoceEndpoint roce_;
  Extension extension_;
};

}  // namespace wv
