// The manager's events, turned into librdmacm's.
#include "rdmacm/service.hpp"

namespace wv::rdmacm {
namespace {

// A listener at the very address comes before one at a wildcard.
Id* find_listener(const Destination& destination) {
  for (const base::IpAddress& ip : {destination.ip, wildcard_like(destination.ip)}) {
    const auto found = handles().listeners.find(listener_name({destination.service, ip}));
    if (found != handles().listeners.end()) return found->second;
  }
  return nullptr;
}

ibv_qp_type type_of(const cm::Request* request) {
  if (request == nullptr) return IBV_QPT_UD;
  return request->transport == cm::Transport::reliable ? IBV_QPT_RC : IBV_QPT_UC;
}

// What the peer can answer is what we may ask, and the other way round.
void take_offer(Id& id, const cm::Offer& offer, rdma_conn_param& shown) {
  id.theirs = offer;
  shown.responder_resources = id.ours.responder_resources = offer.initiator_depth;
  shown.initiator_depth = id.ours.initiator_depth = offer.responder_resources;
  shown.flow_control = offer.flow_control ? 1 : 0;
  shown.rnr_retry_count = offer.rnr_retries;
  shown.srq = offer.shared_receives ? 1 : 0;
  shown.qp_num = offer.queue_pair;
}

void on_lookup_reply(Id& id, const cm::Peer& peer, const cm::LookupReply& reply) {
  const bool found = reply.status == cm::LookupStatus::found;
  Event& event = id.post(found ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_UNREACHABLE,
                         static_cast<int>(reply.status));
  event.set_data(reply.data);
  if (!found) return;
  event.param.ud.ah_attr = address_of(peer.gid, id.traffic_class);
  event.param.ud.qp_num = reply.queue_pair;
  event.param.ud.qkey = reply.queue_key;
}

}  // namespace

void Service::on_event(const cm::Event& event) {
  using Kind = cm::Event::Kind;
  if (event.kind == Kind::requested) return on_request(event, now() + kGrace);
  const auto found = ids_.find(event.id);
  if (found == ids_.end()) return;
  Id& id = *found->second;
  unlocated_.erase(event.id);

  if (const auto* reply = std::get_if<cm::Reply>(&event.message.body)) {
    guard(event.id, event.peer);
    Event& response = id.post(RDMA_CM_EVENT_CONNECT_RESPONSE);
    take_offer(id, reply->offer, response.param.conn);
    response.set_data(reply->data);
  } else if (const auto* lookup = std::get_if<cm::LookupReply>(&event.message.body)) {
    on_lookup_reply(id, event.peer, *lookup);
  } else if (const auto* reject = std::get_if<cm::Reject>(&event.message.body)) {
    id.post(RDMA_CM_EVENT_REJECTED, static_cast<int>(reject->reason)).set_data(reject->data);
  } else if (event.kind == Kind::unreachable) {
    id.post(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  } else if (event.kind == Kind::established) {
    id.post(RDMA_CM_EVENT_ESTABLISHED);
  } else {
    id.post(event.kind == Kind::drained ? RDMA_CM_EVENT_TIMEWAIT_EXIT : RDMA_CM_EVENT_DISCONNECTED);
  }
}

void Service::on_request(const cm::Event& event, Time until) {
  const auto* request = std::get_if<cm::Request>(&event.message.body);
  const auto* lookup = std::get_if<cm::Lookup>(&event.message.body);
  const auto data = request != nullptr ? std::span<const std::byte>(request->data) : lookup->data;
  const auto reject = [&](cm::Reason reason) { manager_.reject(event.id, reason, {}, now()); };

  const auto header = cm::parse_ip_header(data);
  // As with sockets, what listens on loopback is for this host only.
  if (!header || (header->destination.is_loopback() && !is_this_host(event.peer.gid))) {
    reject(cm::Reason::invalid_service);
    return manager_.forget(event.id);
  }
  const Destination destination{request != nullptr ? request->service : lookup->service,
                                header->destination};
  Id* listener = find_listener(destination);
  if (listener == nullptr) return turn_away(event, destination, until);
  if (listener->qp_type != type_of(request)) {
    reject(cm::Reason::invalid_transport);
  } else if (request != nullptr && request->path.mtu > device_.mtu) {
    warn("refused a connection from " + event.peer.gid.to_string() +
         ", whose MTU is above that of " + device_.interface.name + ". Give both ends one MTU.");
    reject(cm::Reason::invalid_mtu);
  } else if (listener->backlog > 0) {
    return admit(*listener, event, *header, data.subspan(cm::IpHeader::kSize));
  }
  manager_.forget(event.id);  // With a full backlog, the peer tries again.
}

void Service::admit(Id& listener, const cm::Event& event, const cm::IpHeader& header,
                    std::span<const std::byte> data) {
  Id& id = make_id(listener.events, listener.context, listener.ps, listener.qp_type);
  --listener.backlog;
  id.stage = Id::Stage::engaged;
  id.connection = event.id;
  id.local = {header.destination, listener.local.port};
  id.remote = header.source;
  id.traffic_class = listener.traffic_class;
  id.ack_timeout = listener.ack_timeout;
  ids_[event.id] = &id;
  attach_device(id);
  publish_addresses(id);

  Event& shown = id.post(RDMA_CM_EVENT_CONNECT_REQUEST);
  shown.listen_id = shown.owner = &listener;
  shown.set_data(data);
  const auto* request = std::get_if<cm::Request>(&event.message.body);
  if (request == nullptr) return set_path(id, event.peer.gid, device_.mtu);
  id.traffic_class = request->path.traffic_class;
  if (!id.ack_timeout) id.ack_timeout = request->path.ack_timeout;
  set_path(id, event.peer.gid, request->path.mtu);
  take_offer(id, request->offer, shown.param.conn);
  shown.param.conn.retry_count = id.retries = request->retries;
  guard(event.id, event.peer);
}

// Another host sends every request to the first process at our address, which passes it on.
void Service::turn_away(const cm::Event& event, const Destination& destination, Time until) {
  constexpr std::size_t kMostUnclaimed = 1024;
  const Note note{Note::Kind::request,
                  0,
                  {destination.service, device_.interface.ip},
                  event.peer,
                  cm::encode(event.message)};
  if (!directory_.tell_listener(destination, note)) {
    if (now() < until && unclaimed_.size() < kMostUnclaimed) {
      unclaimed_.push_back({event, until});
      return look_again_soon();
    }
    manager_.reject(event.id, cm::Reason::invalid_service, {}, now());
  }
  manager_.forget(event.id);
}

}  // namespace wv::rdmacm
