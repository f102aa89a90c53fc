// The connection manager's state machine. It is handed datagrams, calls and the time, and gives
// datagrams, events and a deadline. It knows nothing of queue pairs or of who listens where.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "base/clock.hpp"
#include "cm/message.hpp"

namespace wv::cm {

/// This end's communication ID. Never zero.
using Id = std::uint32_t;

/// Another manager.
struct Peer {
  base::IpAddress gid{};
  std::uint32_t queue_pair = 1;  ///< Zero while it is not known: see `Manager::locate`.
  bool operator==(const Peer&) const = default;
};

struct Outgoing {
  Id id = 0;  ///< Zero if it belongs to no connection.
  Peer peer;
  Datagram datagram{};
};

struct Event {
  enum class Kind : std::uint8_t {
    requested,     ///< By a `Request` or a `Lookup`. Accept, reject or forget the new ID.
    replied,       ///< By a `Reply`: establish or reject. Or by a `LookupReply`, which is the end.
    established,   ///< At the end that accepted.
    rejected,      ///< By a `Reject`.
    unreachable,   ///< The peer stopped answering before the connection was established.
    disconnected,  ///< By either end, or because the peer died.
    drained,       ///< After `disconnected`: its packets have had time to leave the network.
  };
  Kind kind = Kind::requested;
  Id id = 0;
  Peer peer;
  Message message;  ///< For the kinds that name one.
};

constexpr Duration timeout_of(std::uint8_t code) { return Duration(std::int64_t{4096} << code); }

struct Timing {
  std::uint8_t response_timeout = 18;  ///< About a second, between tries.
  std::uint8_t retries = 15;           ///< At most 15.
};

class Manager {
 public:
  /// With those that linger after their end, to answer repeated messages.
  static constexpr std::size_t kMaxConnections = 1U << 18;

  /// IDs follow from `seed`, so it should be unpredictable.
  Manager(std::uint64_t guid, std::uint64_t seed, Timing timing = {})
      : guid_(guid), random_(seed), timing_(timing) {}

  /// Sends a `Request` or a `Lookup`, filling in the GUID and the message timing. Zero if there
  /// are too many connections.
  Id open(const Peer& peer, const Body& body, Time now);
  /// Gives a connection that was opened to an unknown peer its peer, and sends again at once.
  void locate(Id id, const Peer& peer, std::uint8_t largest_mtu, Time now);

  /// Whether the ID is that of a request which can still be accepted.
  bool awaits_answer(Id id) { return find(id, State::request_received) != nullptr; }

  // Each of these returns false, and does nothing, if the connection is in no state for it.
  bool accept(Id id, Reply reply, Time now);
  bool accept(Id id, LookupReply reply, Time now);
  bool establish(Id id, Time now);
  /// Data arrived, which says what the missing RTU would.
  bool assume_established(Id id, Time now);
  /// `data` is cut to what the message holds.
  bool reject(Id id, Reason reason, std::span<const std::byte> data, Time now);
  bool disconnect(Id id, Time now);

  /// The owner is done with the ID, and gets no more events. The peer is told whatever is due.
  void release(Id id, Time now);
  /// The same, but nothing is sent or remembered. A peer that tries again makes a new request.
  void forget(Id id);

  /// While the connection is established, asks after the peer every `period`, and disconnects if
  /// it is silent for another. Any manager answers, since the question is a DREQ for no connection.
  void keep_alive(Id id, Duration period);
  /// The peer is known to be gone. Its connections end at `when`, unless they do sooner.
  void lose(const Peer& peer, Time when);

  void receive(const Peer& peer, std::span<const std::byte> bytes, Time now);
  void expire(Time now);
  Time deadline() const { return timers_.empty() ? kNever : timers_.begin()->first; }

  std::optional<Outgoing> next_outgoing();
  std::optional<Event> next_event();
  std::size_t size() const { return connections_.size(); }

 private:
  enum class State : std::uint8_t {
    request_sent,
    request_received,
    reply_sent,
    reply_received,
    established,
    disconnecting,
    draining,
    closed,
  };
  // Who asked: the GID, the queue pair, their ID, and whether it was a lookup.
  using Origin = std::tuple<std::array<std::uint8_t, 16>, std::uint32_t, std::uint32_t, bool>;

  struct Connection {
    Id id = 0;
    State state = State::request_sent;
    Peer peer;
    std::uint32_t peer_id = 0;
    std::optional<Origin> origin;  ///< At the passive end.
    bool is_lookup = false;
    bool released = false;
    bool lost = false;
    std::uint64_t transaction = 0;
    std::uint64_t service = 0;
    std::uint32_t queue_pair = 0;
    std::uint32_t peer_queue_pair = 0;
    Body sent;  ///< The last, for repeating.
    Time deadline = kNever;
    Time patience = kNever;  ///< Until when receipts renew the tries.
    int tries_left = 0;
    Duration keep_alive{};
  };

  Connection* find(Id id);
  Connection* find(Id id, State state);
  Connection* create(const Peer& peer);
  void set_timer(Connection& connection, Time when);
  void send(const Connection& connection, const Body& body);
  void answer(const Peer& peer, const Message& question, const Body& body);
  void begin_trying(Connection& connection, State state, const Body& body, Time now);
  void enter_established(Connection& connection, Time now);
  void close(Connection& connection, Time now);
  void end(Connection& connection, Time now);
  void send_reject(Connection& connection, Reason reason, std::span<const std::byte> data,
                   Time now);
  void report(const Connection& connection, Event::Kind kind, const Message& message = {});
  void on_timer(Connection& connection, Time now);
  void give_up(Connection& connection, Time now);

  // In arrivals.cpp.
  void probe(const Connection& connection);
  void on_opening(const Peer& peer, const Message& message);
  void on_repeated_opening(const Connection& connection, const Message& message);
  void on_stray(const Peer& peer, const Message& message);
  void on_receipt(Connection& connection, const Receipt& receipt, Time now);
  void on_reject(Connection& connection, const Message& message, Time now);
  void on_reply(Connection& connection, const Peer& peer, const Message& message);
  void on_disconnect(Connection& connection, const Message& message, Time now);
  void on_disconnected(Connection& connection, const Message& message, Time now);

  std::uint64_t guid_;
  std::uint64_t random_;
  Timing timing_;
  std::map<Id, Connection> connections_;
  std::map<Origin, Id> origins_;
  std::set<std::pair<Time, Id>> timers_;
  std::deque<Outgoing> outgoing_;
  std::deque<Event> events_;
};

}  // namespace wv::cm
