#include "storage/fabric.hpp"

#include <bit>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"

namespace wv::storage {
namespace {

// As in the verbs drop-in, processes that share an address take the UDP ports after 4791, and the
// top bits of their queue pair numbers say which. Only our own peers understand that.
constexpr std::uint32_t kPortBitsShift = 19;
constexpr std::uint32_t kSharedPorts = 32;
constexpr std::uint16_t kTcpPortSpace = 0x0106;

// What follows NVMe's part of the private data, if the sender is warpverbs.
constexpr nvme::U32 kIntroMark{nvme::admission::kSize};
constexpr nvme::U32 kIntroBuffer{nvme::admission::kSize + 4};
constexpr nvme::U8 kIntroSelective{nvme::admission::kSize + 8};
constexpr std::uint32_t kWarpverbsMark = 0x3173'7677;

std::uint16_t udp_port_of(const cm::Peer& peer) {
  return static_cast<std::uint16_t>(wire::kRocePort + (peer.queue_pair >> kPortBitsShift));
}

std::uint8_t mtu_code(std::uint32_t mtu) {
  return static_cast<std::uint8_t>(std::countr_zero(mtu) - 7);
}

Settings with_ports(Settings settings, bool listens) {
  settings.ports = {wire::kRocePort,
                    static_cast<std::uint16_t>(wire::kRocePort + (listens ? 0 : kSharedPorts - 1))};
  return settings;
}

/// The shortest timeout whose tries last as long as `patience`.
cm::Timing timing_within(Duration patience) {
  cm::Timing timing{.response_timeout = 12};
  while (timing.response_timeout < 18 &&
         cm::timeout_of(timing.response_timeout) * (timing.retries + 1) < patience) {
    ++timing.response_timeout;
  }
  return timing;
}

std::uint64_t unpredictable_u64() {
  return std::uint64_t{base::unpredictable_u32()} << 32 | base::unpredictable_u32();
}

std::string explain(const cm::Reject& reject, const base::SocketAddress& target) {
  if (reject.reason == cm::Reason::invalid_service) {
    return fmt::format("nothing listens on port {} there", target.port);
  }
  if (reject.reason != cm::Reason::consumer) {
    return fmt::format("it rejected the connection (reason {})", static_cast<int>(reject.reason));
  }
  const std::uint16_t refusal = nvme::admission::kRefusal(reject.data);
  if (refusal == nvme::admission::kNoResources) return "it has no room for more queues";
  return fmt::format("it refused the queue (NVMe RDMA status {})", refusal);
}

}  // namespace

/// Queue pair 1. Its datagrams go straight to the fabric's thread.
class Fabric::Doorway final : public nic::Relay {
 public:
  explicit Doorway(Fabric& fabric)
      : Relay(fabric.number_prefix_ | wire::kManagementQueue),
        fabric_(fabric),
        on_loopback_(fabric.ip().is_loopback()) {}

  void receive(const link::Arrival& arrival, Time /*now*/) override {
    const auto& [headers, payload, padding] = arrival.packet;
    Letter letter{{arrival.source.ip, headers.source_queue}, {}};
    // As with sockets, what listens on loopback is for this host only.
    if (!arrival.intact || headers.opcode != wire::Opcode::datagram_send_only ||
        headers.key != wire::kManagementQueueKey || payload.size() != letter.datagram.size() ||
        (on_loopback_ && !arrival.source.ip.is_loopback())) {
      return;
    }
    std::ranges::copy(payload, letter.datagram.begin());
    fabric_.deliver(letter);
  }

 private:
  Fabric& fabric_;  ///< Only its mail lasts as long as the lanes run.
  const bool on_loopback_;
};

Fabric::Fabric(const Settings& settings, Listener listener)
    : settings_(with_ports(settings, static_cast<bool>(listener.admit))),
      listener_(std::move(listener)),
      path_(settings_, "it carries NVMe over Fabrics"),
      nic_(path_.info()),
      number_prefix_(static_cast<std::uint32_t>(nic_.port - wire::kRocePort) << kPortBitsShift),
      manager_(unpredictable_u64(), unpredictable_u64(), timing_within(settings_.connect_timeout)) {
  nic::Progress::Hold(lane_of(wire::kManagementQueue))->add(std::make_unique<Doorway>(*this));
  thread_ = base::start_thread("wv-nvme-cm", [this] { run(); });
}

Fabric::~Fabric() {
  {
    const std::lock_guard lock(mail_mutex_);
    stopping_ = has_news_ = true;
  }
  mail_came_.notify_one();
  thread_.join();
}

nic::Progress& Fabric::lane_of(std::uint32_t number) {
  return path_.lane(link::lane_of(number) % nic_.lanes);
}

void Fabric::deliver(const Letter& letter) {
  constexpr std::size_t kMostLetters = 1024;  // The senders of any more will try again.
  const std::lock_guard lock(mail_mutex_);
  if (letters_.size() < kMostLetters) letters_.push_back(letter);
  has_news_ = true;
  mail_came_.notify_one();
}

void Fabric::run() {
  constexpr Duration kLongestSleep = std::chrono::milliseconds(100);  // `connect` sets timers too.
  for (Time deadline = kNever;;) {
    std::unique_lock mail(mail_mutex_);
    mail_came_.wait_until(mail, std::min(deadline, nic::now() + kLongestSleep),
                          [this] { return std::exchange(has_news_, false); });
    const std::vector<Letter> letters = std::exchange(letters_, {});
    const std::vector<std::uint32_t> failed = std::exchange(failed_, {});
    const bool stopping = stopping_;
    mail.unlock();

    const std::lock_guard lock(mutex_);
    for (const Letter& letter : letters) {
      manager_.receive(letter.peer, letter.datagram, nic::now());
      flush();
    }
    for (auto next = links_.begin(); next != links_.end();) {
      const auto& [id, link] = *next++;
      const bool has_failed = std::ranges::count(failed, link.channel->number()) != 0;
      if (stopping || (has_failed && !link.is_awaited)) release(id);
    }
    manager_.expire(nic::now());
    flush();
    if (stopping) return;
    deadline = manager_.deadline();
  }
}

void Fabric::flush() {
  for (;;) {
    if (const auto outgoing = manager_.next_outgoing()) {
      send(*outgoing);
    } else if (const auto event = manager_.next_event()) {
      on_event(*event);
    } else {
      return;
    }
  }
}

void Fabric::send(const cm::Outgoing& outgoing) {
  const cm::Peer& peer = outgoing.peer;
  const nic::Progress::Hold lane(lane_of(wire::kManagementQueue));
  try {
    lane->link().send(lane->link().open_route({peer.gid, udp_port_of(peer)}, peer.queue_pair),
                      {.opcode = wire::Opcode::datagram_send_only,
                       .destination_queue = peer.queue_pair,
                       .key = wire::kManagementQueueKey,
                       .source_queue = number_prefix_ | wire::kManagementQueue},
                      outgoing.datagram, wire::PacketSink::Payload::fleeting);
    lane->link().flush();
  } catch (const Error& error) {  // The datagram is lost, like any.
    base::log(settings_.log, LogLevel::warning, error.what());
  }
}

Fabric::Link Fabric::make_link(std::shared_ptr<Protocol> protocol, std::uint8_t mtu) {
  const std::uint32_t index = next_lane_++ % nic_.lanes;
  nic::Progress& progress = path_.lane(index);
  const nic::Progress::Hold lane(progress);
  std::uint32_t own = 0;
  while (own == 0 || lane->find(number_prefix_ | own) != nullptr) {
    own = link::number_on_lane(base::unpredictable_u32() % (1U << kPortBitsShift), index);
  }
  const std::uint32_t number = number_prefix_ | own;
  auto channel = std::make_unique<Channel>(progress, lane->resources(), number, std::move(protocol),
                                           [this, number] {
                                             const std::lock_guard lock(mail_mutex_);
                                             failed_.push_back(number);
                                             has_news_ = true;
                                             mail_came_.notify_one();
                                           });
  const Link made{channel.get(), base::unpredictable_u32() & wire::Psn::kMask, mtu};
  lane->add(std::move(channel));
  return made;
}

void Fabric::introduce(std::span<std::byte> data, const Greeting& greeting) const {
  std::ranges::copy(greeting, data.begin());
  kIntroMark.set(data, kWarpverbsMark);
  kIntroBuffer.set(data, std::min<std::uint64_t>(nic_.receive_buffer, 1U << 30));
  kIntroSelective.set(data, settings_.recovery == Recovery::selective ? 1 : 0);
}

void Fabric::establish(const Link& link, const cm::Peer& peer, const cm::Offer& offer,
                       std::span<const std::byte> data) {
  const bool is_ours = kIntroMark(data) == kWarpverbsMark;
  const nic::Progress::Hold lane(lane_of(link.channel->number()));
  link.channel->establish({.peer = {peer.gid, udp_port_of(peer)},
                           .peer_queue = offer.queue_pair,
                           .send_psn = offer.first_psn,
                           .receive_psn = link.first_psn,
                           .mtu = 128U << link.mtu,
                           .reads = offer.responder_resources,
                           .peer_buffer = is_ours ? kIntroBuffer(data) : 0,
                           .selective = is_ours && kIntroSelective(data) != 0 &&
                                        settings_.recovery == Recovery::selective});
}

void Fabric::drop(const Link& link) {
  link.channel->silence();
  nic::Progress::Hold(lane_of(link.channel->number()))->remove(*link.channel);
}

void Fabric::release(cm::Id id) {
  if (const auto entry = links_.extract(id)) drop(entry.mapped());
  manager_.release(id, nic::now());
}

void Fabric::close(cm::Id id) {
  const std::lock_guard lock(mutex_);
  release(id);
  flush();
}

void Fabric::on_event(const cm::Event& event) {
  using Kind = cm::Event::Kind;
  if (event.kind == Kind::requested) return on_request(event);
  const auto found = links_.find(event.id);
  if (found == links_.end() || event.kind == Kind::established) return;
  if (!found->second.is_awaited) return release(event.id);
  found->second.answer = event;
  answered_.notify_all();
}

void Fabric::on_request(const cm::Event& event) {
  constexpr std::uint8_t kAckDelay = 15;
  const auto reject = [&](cm::Reason reason, std::span<const std::byte> data = {}) {
    manager_.reject(event.id, reason, data, nic::now());
    manager_.forget(event.id);
  };
  const auto* request = std::get_if<cm::Request>(&event.message.body);
  if (request == nullptr || !listener_.admit || !cm::parse_ip_header(request->data) ||
      request->service != cm::ip_service(kTcpPortSpace, listener_.port)) {
    return reject(cm::Reason::invalid_service);
  }
  if (request->transport != cm::Transport::reliable) return reject(cm::Reason::invalid_transport);
  if (request->path.mtu > mtu_code(nic_.mtu)) return reject(cm::Reason::invalid_mtu);

  const auto data = std::span(request->data).subspan(cm::IpHeader::kSize);
  Greeting greeting;
  std::ranges::copy(data.first(greeting.size()), greeting.begin());
  try {
    const Admission admission = listener_.admit(greeting, links_.size());
    if (!admission.protocol) return reject(cm::Reason::consumer, admission.greeting);
    const Link& link = links_[event.id] = make_link(admission.protocol, request->path.mtu);
    establish(link, event.peer, request->offer, data);
    const auto reads = std::min<std::uint8_t>(request->offer.responder_resources, Channel::kReads);
    cm::Reply reply{{.queue_pair = link.channel->number(),
                     .first_psn = link.first_psn,
                     .initiator_depth = reads,
                     .rnr_retries = transport::kRetryForEver},
                    kAckDelay};
    introduce(reply.data, admission.greeting);
    manager_.keep_alive(event.id, settings_.timeout);
    manager_.accept(event.id, reply, nic::now());
  } catch (const std::exception& error) {
    base::log(settings_.log, LogLevel::warning, fmt::format("refused a queue: {}", error.what()));
    if (const auto entry = links_.extract(event.id)) drop(entry.mapped());
    reject(cm::Reason::no_resources);
  }
}

cm::Request Fabric::request_for(const base::SocketAddress& target, const Link& link,
                                const Greeting& greeting) const {
  constexpr std::uint8_t kHops = 64;
  constexpr std::uint8_t kAckTimeout = 17;
  constexpr std::uint16_t kFirstEphemeralPort = 0xc000;
  cm::Request request{.service = cm::ip_service(kTcpPortSpace, target.port),
                      .offer = {.queue_pair = link.channel->number(),
                                .first_psn = link.first_psn,
                                .responder_resources = Channel::kReads,
                                .rnr_retries = transport::kRetryForEver},
                      .path = {.local = ip(),
                               .remote = target.ip,
                               .mtu = link.mtu,
                               .traffic_class = static_cast<std::uint8_t>(settings_.dscp << 2),
                               .hop_limit = kHops,
                               .ack_timeout = kAckTimeout},
                      .retries = 7};
  const auto port = static_cast<std::uint16_t>(kFirstEphemeralPort | link.first_psn);
  cm::encode_ip_header({{ip(), port}, target.ip}, request.data);
  introduce(std::span(request.data).subspan(cm::IpHeader::kSize), greeting);
  return request;
}

cm::Id Fabric::connect(const base::SocketAddress& target, const Greeting& greeting,
                       const std::function<std::shared_ptr<Protocol>()>& make_protocol) {
  const std::uint32_t fits =
      link::largest_roce_mtu(link::route_mtu(path_.interface(), target.ip), target.ip.is_v4());
  std::unique_lock lock(mutex_);
  for (std::uint8_t mtu = mtu_code(std::clamp(fits, wire::kMinMtu, nic_.mtu));; --mtu) {
    Link made = make_link(make_protocol(), mtu);
    made.is_awaited = true;
    const cm::Id id = manager_.open({target.ip}, request_for(target, made, greeting), nic::now());
    Link& link = links_[id] = made;
    flush();
    answered_.wait_for(lock, settings_.connect_timeout, [&] { return link.answer.has_value(); });
    link.is_awaited = false;
    const cm::Event event = link.answer.value_or(
        cm::Event{.kind = cm::Event::Kind::unreachable, .peer = {}, .message = {}});
    std::string trouble = fmt::format(
        "nothing answered on UDP port 4791 within {}; check that the target runs, and the firewall",
        base::format_duration(settings_.connect_timeout));
    if (nic_.port != wire::kRocePort) {
      trouble += fmt::format(
          ". A target other than warpverbs also needs that port at this end, where it is in use on "
          "{}; set WARPVERBS_ADDRESS to another address",
          nic_.ip);
    }
    try {
      if (const auto* reply = std::get_if<cm::Reply>(&event.message.body)) {
        establish(link, event.peer, reply->offer, reply->data);
        manager_.keep_alive(id, settings_.peer_timeout);
        manager_.establish(id, nic::now());
        flush();
        return id;
      }
    } catch (const Error& error) {
      trouble = error.what();
    }
    release(id);
    flush();
    const auto* reject = std::get_if<cm::Reject>(&event.message.body);
    if (reject == nullptr) throw Error(trouble);
    if (reject->reason != cm::Reason::invalid_mtu || mtu == 1)
      throw Error(explain(*reject, target));
  }
}

}  // namespace wv::storage
