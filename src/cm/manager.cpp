// What the owner's calls and the passing of time do. arrivals.cpp has what the peer's messages do.
#include "cm/manager.hpp"

#include <algorithm>

#include "wire/byte_order.hpp"

namespace wv::cm {
namespace {

constexpr int kProbes = 8;

template <class Item>
std::optional<Item> take_first(std::deque<Item>& items) {
  if (items.empty()) return std::nullopt;
  std::optional<Item> first = items.front();
  items.pop_front();
  return first;
}

void copy_data(std::span<const std::byte> from, std::span<std::byte> to) {
  std::ranges::copy(from.first(std::min(from.size(), to.size())), to.begin());
}

}  // namespace

Id Manager::open(const Peer& peer, const Body& body, Time now) {
  Connection* connection = create(peer);
  if (connection == nullptr) return 0;
  Body first = body;
  if (auto* request = std::get_if<Request>(&first)) {
    request->offer.guid = guid_;
    request->receiver_timeout = request->sender_timeout = timing_.response_timeout;
    request->message_retries = timing_.retries;
    connection->queue_pair = request->offer.queue_pair;
  }
  connection->is_lookup = std::holds_alternative<Lookup>(first);
  connection->transaction = connection->id;
  begin_trying(*connection, State::request_sent, first, now);
  return connection->id;
}

void Manager::locate(Id id, const Peer& peer, std::uint8_t largest_mtu, Time now) {
  Connection* connection = find(id, State::request_sent);
  if (connection == nullptr || connection->peer.queue_pair != 0) return;
  connection->peer = peer;
  if (auto* request = std::get_if<Request>(&connection->sent)) {
    request->path.remote = peer.gid;
    request->path.mtu = std::min(request->path.mtu, largest_mtu);
  }
  begin_trying(*connection, State::request_sent, connection->sent, now);
}

bool Manager::accept(Id id, Reply reply, Time now) {
  Connection* connection = find(id, State::request_received);
  if (connection == nullptr || connection->is_lookup) return false;
  reply.offer.guid = guid_;
  connection->queue_pair = reply.offer.queue_pair;
  begin_trying(*connection, State::reply_sent, reply, now);
  return true;
}

bool Manager::accept(Id id, LookupReply reply, Time now) {
  Connection* connection = find(id, State::request_received);
  if (connection == nullptr || !connection->is_lookup) return false;
  reply.service = connection->service;
  send(*connection, connection->sent = reply);
  close(*connection, now);
  return true;
}

bool Manager::establish(Id id, Time now) {
  Connection* connection = find(id, State::reply_received);
  if (connection == nullptr) return false;
  send(*connection, Ready{});
  enter_established(*connection, now);
  return true;
}

bool Manager::assume_established(Id id, Time now) {
  Connection* connection = find(id, State::reply_sent);
  if (connection == nullptr) return false;
  enter_established(*connection, now);
  report(*connection, Event::Kind::established);
  return true;
}

bool Manager::reject(Id id, Reason reason, std::span<const std::byte> data, Time now) {
  Connection* connection = find(id);
  if (connection == nullptr || connection->state > State::reply_received) return false;
  send_reject(*connection, reason, data, now);
  return true;
}

bool Manager::disconnect(Id id, Time now) {
  Connection* connection = find(id);
  if (connection == nullptr || connection->state < State::reply_sent ||
      connection->state > State::established) {
    return false;
  }
  connection->transaction = std::uint64_t{1} << 32 | id;
  begin_trying(*connection, State::disconnecting, Disconnect{connection->peer_queue_pair}, now);
  return true;
}

void Manager::release(Id id, Time now) {
  Connection* connection = find(id);
  if (connection == nullptr) return;
  connection->released = true;
  std::erase_if(events_, [&](const Event& event) { return event.id == id; });
  if (connection->state == State::established) {
    disconnect(id, now);
  } else if (connection->state == State::closed) {
    close(*connection, now);
  } else {
    reject(id, connection->state == State::request_sent ? Reason::timeout : Reason::consumer, {},
           now);
  }
}

void Manager::forget(Id id) {
  Connection* connection = find(id);
  if (connection == nullptr) return;
  std::erase_if(events_, [&](const Event& event) { return event.id == id; });
  timers_.erase({connection->deadline, id});
  if (connection->origin) origins_.erase(*connection->origin);
  connections_.erase(id);
}

void Manager::keep_alive(Id id, Duration period) {
  if (Connection* connection = find(id)) connection->keep_alive = period;
}

void Manager::lose(const Peer& peer, Time when) {
  for (auto& [id, connection] : connections_) {
    if (connection.peer != peer || connection.lost) continue;
    // Another process may come to have this address, and the same IDs.
    if (connection.origin) origins_.erase(*std::exchange(connection.origin, std::nullopt));
    if (connection.state >= State::draining) continue;
    set_timer(connection, when);
    connection.lost = true;
  }
}

void Manager::expire(Time now) {
  while (!timers_.empty() && timers_.begin()->first <= now) {
    Connection& connection = *find(timers_.begin()->second);
    timers_.erase(timers_.begin());
    connection.deadline = kNever;
    on_timer(connection, now);
  }
}

std::optional<Outgoing> Manager::next_outgoing() { return take_first(outgoing_); }
std::optional<Event> Manager::next_event() { return take_first(events_); }

Manager::Connection* Manager::find(Id id) {
  const auto found = connections_.find(id);
  return found == connections_.end() ? nullptr : &found->second;
}

Manager::Connection* Manager::find(Id id, State state) {
  Connection* connection = find(id);
  return connection != nullptr && connection->state == state ? connection : nullptr;
}

Manager::Connection* Manager::create(const Peer& peer) {
  if (connections_.size() >= kMaxConnections) return nullptr;
  Id id = 0;
  while (id == 0 || connections_.contains(id)) {
    random_ = random_ * 6364136223846793005U + 1442695040888963407U;
    id = static_cast<Id>(random_ >> 32);
  }
  Connection& connection = connections_[id];
  connection.id = id;
  connection.peer = peer;
  return &connection;
}

void Manager::set_timer(Connection& connection, Time when) {
  if (connection.lost) return;  // Its end is already timed.
  timers_.erase({connection.deadline, connection.id});
  connection.deadline = when;
  if (when != kNever) timers_.emplace(when, connection.id);
}

void Manager::send(const Connection& connection, const Body& body) {
  if (connection.lost) return;
  outgoing_.push_back({connection.id, connection.peer,
                       encode({connection.transaction, connection.id, connection.peer_id, body})});
}

void Manager::answer(const Peer& peer, const Message& question, const Body& body) {
  outgoing_.push_back(
      {0, peer, encode({question.transaction, question.receiver, question.sender, body})});
}

void Manager::begin_trying(Connection& connection, State state, const Body& body, Time now) {
  connection.state = state;
  connection.tries_left = timing_.retries;
  connection.patience = kNever;
  send(connection, connection.sent = body);
  set_timer(connection, now + timeout_of(timing_.response_timeout));
}

void Manager::enter_established(Connection& connection, Time now) {
  connection.state = State::established;
  connection.tries_left = kProbes;
  set_timer(connection, connection.keep_alive > Duration() ? now + connection.keep_alive : kNever);
}

// Once released, it lingers for as long as a peer like us would repeat itself.
void Manager::close(Connection& connection, Time now) {
  connection.state = State::closed;
  connection.lost = false;
  const Duration linger = timeout_of(timing_.response_timeout) * (timing_.retries + 1);
  set_timer(connection, connection.released ? now + linger : kNever);
}

void Manager::end(Connection& connection, Time now) {
  connection.state = State::draining;
  connection.lost = false;
  set_timer(connection, now + timeout_of(timing_.response_timeout));
  report(connection, Event::Kind::disconnected);
}

void Manager::send_reject(Connection& connection, Reason reason, std::span<const std::byte> data,
                          Time now) {
  if (!connection.is_lookup) {
    Reject reject{.subject = Subject::other, .reason = reason};
    if (connection.state == State::request_received) reject.subject = Subject::request;
    if (connection.state == State::reply_received) reject.subject = Subject::reply;
    // We may not know the peer's ID, so it finds the connection by our GUID.
    if (reason == Reason::timeout) {
      reject.detail_size = sizeof guid_;
      wire::store(reject.detail.data(), guid_);
    }
    copy_data(data, reject.data);
    if (connection.peer.queue_pair != 0) send(connection, connection.sent = reject);
  } else if (connection.state == State::request_received) {
    const bool unknown = reason == Reason::invalid_service;
    LookupReply reply{.status = unknown ? LookupStatus::unsupported : LookupStatus::rejected,
                      .service = connection.service};
    copy_data(data, reply.data);
    send(connection, connection.sent = reply);
  }
  close(connection, now);
}

void Manager::report(const Connection& connection, Event::Kind kind, const Message& message) {
  if (!connection.released) events_.push_back({kind, connection.id, connection.peer, message});
}

void Manager::on_timer(Connection& connection, Time now) {
  if (connection.state == State::closed) {
    forget(connection.id);
  } else if (connection.state == State::draining) {
    report(connection, Event::Kind::drained);
    close(connection, now);
  } else if (connection.lost || connection.tries_left-- == 0) {
    give_up(connection, now);
  } else if (connection.state == State::established) {
    probe(connection);
    set_timer(connection, now + std::max(connection.keep_alive / kProbes, Duration(1)));
  } else {
    send(connection, connection.sent);
    set_timer(connection, now + timeout_of(timing_.response_timeout));
  }
}

// The peer is told too, since it may only be that we cannot hear it.
void Manager::give_up(Connection& connection, Time now) {
  if (connection.state >= State::established) {
    if (connection.state == State::established) {
      send(connection, Disconnect{connection.peer_queue_pair});
    }
    end(connection, now);
  } else {
    send_reject(connection, Reason::timeout, {}, now);
    report(connection, Event::Kind::unreachable);
  }
}

}  // namespace wv::cm
