// What the peer's messages do. Any of them may be lost, repeated or late.
#include <algorithm>

#include "cm/manager.hpp"
#include "wire/byte_order.hpp"

namespace wv::cm {
namespace {

constexpr std::uint8_t kServiceTimeout = 24;  // About a minute.

// A probe is a DREQ for connection zero, which any manager answers with a DREP. Its data names the
// real connection, so that one of ours can say if it has never heard of that.
constexpr std::uint64_t kAskAlive = 0x7776'616c'6976'653f;  // "wvalive?"
constexpr std::uint64_t kGone = 0x7776'676f'6e65'2e2e;      // "wvgone.."

template <class Kind>
bool is(const Message& message) {
  return std::holds_alternative<Kind>(message.body);
}

}  // namespace

void Manager::receive(const Peer& peer, std::span<const std::byte> bytes, Time now) {
  const std::optional<Message> parsed = parse(bytes);
  if (!parsed) return;
  const Message& message = *parsed;
  if (is<Request>(message) || is<Lookup>(message)) return on_opening(peer, message);

  Connection* connection = find(message.receiver);
  if (connection == nullptr && is<Reject>(message)) {
    // It gave up before it learnt our ID.
    const auto found = origins_.find({peer.gid.bytes, peer.queue_pair, message.sender, false});
    if (found != origins_.end()) connection = find(found->second);
  }
  if (connection == nullptr || connection->peer.gid != peer.gid ||
      connection->peer.queue_pair == 0 || connection->is_lookup != is<LookupReply>(message)) {
    return on_stray(peer, message);
  }
  if (is<Disconnected>(message)) return on_disconnected(*connection, message, now);
  const bool is_first_answer = connection->state == State::request_sent;
  if (!is_first_answer && !connection->is_lookup && connection->peer_id != message.sender) {
    return on_stray(peer, message);
  }

  if (const auto* receipt = std::get_if<Receipt>(&message.body)) {
    on_receipt(*connection, *receipt, now);
  } else if (is<Reject>(message)) {
    on_reject(*connection, message, now);
  } else if (is<Reply>(message)) {
    on_reply(*connection, peer, message);
  } else if (is<Ready>(message)) {
    assume_established(connection->id, now);
  } else if (is<Disconnect>(message)) {
    on_disconnect(*connection, message, now);
  } else if (is_first_answer) {
    connection->peer = peer;
    close(*connection, now);
    report(*connection, Event::Kind::replied, message);
  }
}

void Manager::probe(const Connection& connection) {
  Disconnect question;
  wire::store(question.data.data(), kAskAlive);
  wire::store(&question.data[sizeof kAskAlive], connection.peer_id);
  const std::uint64_t transaction = std::uint64_t{2} << 32 | connection.id;
  outgoing_.push_back(
      {connection.id, connection.peer, encode({transaction, connection.id, 0, question})});
}

void Manager::on_opening(const Peer& peer, const Message& message) {
  const auto* request = std::get_if<Request>(&message.body);
  const Origin origin{peer.gid.bytes, peer.queue_pair, message.sender, request == nullptr};
  if (const auto found = origins_.find(origin); found != origins_.end()) {
    return on_repeated_opening(*find(found->second), message);
  }
  if (request != nullptr && request->transport > Transport::unreliable) {
    return answer(peer, message, Reject{.reason = Reason::invalid_transport});
  }
  if (request != nullptr && (request->path.mtu < 1 || request->path.mtu > 5)) {
    return answer(peer, message, Reject{.reason = Reason::invalid_mtu});
  }
  Connection* connection = create(peer);
  if (connection == nullptr) {
    if (request != nullptr) answer(peer, message, Reject{.reason = Reason::no_resources});
    return;
  }
  connection->state = State::request_received;
  connection->origin = origin;
  connection->peer_id = message.sender;
  connection->transaction = message.transaction;
  connection->is_lookup = request == nullptr;
  if (request != nullptr) {
    connection->peer_queue_pair = request->offer.queue_pair;
  } else {
    connection->service = std::get<Lookup>(message.body).service;
  }
  origins_[origin] = connection->id;
  report(*connection, Event::Kind::requested, message);
}

void Manager::on_repeated_opening(const Connection& connection, const Message& message) {
  if (connection.state == State::request_received) {
    if (!connection.is_lookup) send(connection, Receipt{Subject::request, kServiceTimeout});
  } else if (connection.state == State::reply_sent ||
             std::holds_alternative<Reject>(connection.sent) ||
             std::holds_alternative<LookupReply>(connection.sent)) {
    send(connection, connection.sent);
  } else if (connection.state > State::established && !connection.is_lookup) {
    answer(connection.peer, message, Reject{.reason = Reason::stale_connection});
  }
}

void Manager::on_stray(const Peer& peer, const Message& message) {
  if (is<Reply>(message)) {
    answer(peer, message, Reject{.subject = Subject::reply, .reason = Reason::invalid_connection});
  } else if (const auto* disconnect = std::get_if<Disconnect>(&message.body)) {
    // It may be that our first DREP was lost, and that we have forgotten since.
    Disconnected reply;
    if (wire::load<std::uint64_t>(disconnect->data.data()) == kAskAlive) {
      const Connection* known = find(wire::load<Id>(&disconnect->data[sizeof kAskAlive]));
      if (known == nullptr || known->peer_id != message.sender || known->state >= State::draining) {
        wire::store(reply.data.data(), kGone);
      }
    }
    answer(peer, message, reply);
  }
}

// We go on repeating, so that a peer which dies while it thinks is found as soon as any other.
void Manager::on_receipt(Connection& connection, const Receipt& receipt, Time now) {
  const State waiting = receipt.subject == Subject::reply ? State::reply_sent : State::request_sent;
  if (receipt.subject > Subject::reply || connection.state != waiting) return;
  if (connection.patience == kNever) {
    const std::uint8_t code = std::min(receipt.service_timeout, kServiceTimeout);
    connection.patience = now + timeout_of(code) * (timing_.retries + 1);
  }
  if (now < connection.patience) connection.tries_left = timing_.retries;
}

void Manager::on_reject(Connection& connection, const Message& message, Time now) {
  if (connection.state > State::disconnecting) return;
  // A late copy of our request draws this, and says nothing of the connection that it made.
  if (connection.state >= State::established &&
      std::get<Reject>(message.body).subject == Subject::request) {
    return;
  }
  if (connection.state >= State::established) return end(connection, now);
  close(connection, now);
  report(connection, Event::Kind::rejected, message);
}

void Manager::on_reply(Connection& connection, const Peer& peer, const Message& message) {
  if (connection.state == State::request_sent) {
    connection.state = State::reply_received;
    connection.peer = peer;  // Another process at that address may have taken the request.
    connection.peer_id = message.sender;
    connection.peer_queue_pair = std::get<Reply>(message.body).offer.queue_pair;
    set_timer(connection, kNever);
    report(connection, Event::Kind::replied, message);
  } else if (connection.state == State::reply_received) {
    send(connection, Receipt{Subject::reply, kServiceTimeout});
  } else if (connection.state == State::established) {
    send(connection, Ready{});
  } else if (connection.state >= State::draining) {
    const auto* reject = std::get_if<Reject>(&connection.sent);
    const Reject stale{.subject = Subject::reply, .reason = Reason::stale_connection};
    answer(peer, message, reject != nullptr ? *reject : stale);
  } else if (connection.state == State::disconnecting) {
    send(connection, connection.sent);
  }
}

void Manager::on_disconnect(Connection& connection, const Message& message, Time now) {
  const bool is_open = connection.state >= State::reply_sent && connection.state < State::draining;
  if (is_open && std::get<Disconnect>(message.body).queue_pair != connection.queue_pair) return;
  answer(connection.peer, message, Disconnected{});
  if (!is_open) return;
  assume_established(connection.id, now);  // Its RTU may have been lost.
  end(connection, now);
}

void Manager::on_disconnected(Connection& connection, const Message& message, Time now) {
  if (connection.state == State::disconnecting && message.sender == connection.peer_id) {
    end(connection, now);
  } else if (connection.state == State::established && message.sender == 0) {
    if (wire::load<std::uint64_t>(std::get<Disconnected>(message.body).data.data()) == kGone) {
      end(connection, now);
    } else {
      enter_established(connection, now);
    }
  }
}

}  // namespace wv::cm
