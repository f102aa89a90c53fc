// The endpoint on the public API of warpverbs.
#include <deque>

#include "interop/endpoint.hpp"
#include "warpverbs/nic.hpp"

namespace wv::interop {
namespace {

Settings settings_for(const std::string& ip, std::uint32_t mtu) {
  Settings settings = Settings::from_environment();
  settings.path = Path::roce;
  settings.address = ip;
  settings.mtu = mtu;
  settings.timeout = settings.peer_timeout = settings.connect_timeout = kPatience;
  return settings;
}

void require_ok(Status status) { require(status == Status::ok, to_string(status)); }

class WarpverbsEndpoint final : public Endpoint {
 public:
  WarpverbsEndpoint(const std::string& ip, std::uint32_t mtu, std::span<std::byte> memory)
      : nic_(settings_for(ip, mtu)),
        region_(nic_.register_memory(memory.data(), memory.size())),
        queue_(nic_.create_queue()) {}

  Card card() const override {
    const Address address = queue_.address();
    const RoceEndpoint& own = address.roce();
    return {own.ip,
            own.queue_number,
            own.first_psn,
            own.max_reads,
            region_.remote().address(),
            region_.remote().key(),
            address.to_string()};
  }

  void connect(const Card& peer) override {
    peer_ = peer;
    if (peer.warpverbs_address != Card().warpverbs_address) {
      queue_.connect(Address::parse(peer.warpverbs_address));
    } else {
      queue_.connect(Address({.ip = peer.ip,
                              .queue_number = peer.queue_number,
                              .first_psn = peer.first_psn,
                              .mtu = nic_.settings().mtu,
                              .max_reads = peer.max_reads}));
    }
    require(queue_.info().mtu == nic_.settings().mtu, "the queue took another MTU");
  }

  void post(const Request& request) override {
    if (request.local.size() == 1) {
      queue_.post(operation_for(request));
    } else {
      queue_.post(operation_for(request), spans_of(request.local));
    }
  }

  void post_receive(const Segments& segments) override {
    receives_.push_back(queue_.receive(spans_of(segments)));
  }

  bool complete() override {
    const Status status = queue_.wait_all();
    if (status == Status::remote_access_error) return false;
    require_ok(status);
    return true;
  }

  Receipt next_receipt() override {
    const Received received = queue_.wait(receives_.front());
    receives_.pop_front();
    require_ok(received.status);
    return {received.size,
            received.has_immediate ? std::optional(received.immediate) : std::nullopt,
            received.was_write};
  }

  void await_word(std::uint64_t offset, std::uint64_t value) override {
    require_ok(queue_.wait(region_.signal(offset), value));
  }

  void await_rnr_nak() override {
    await("an RNR NAK", [this] { return rnr_naks() > rnr_naks_before_; });
  }

  void synchronise() override { rnr_naks_before_ = rnr_naks(); }

 private:
  std::uint64_t rnr_naks() const {
    const QueueCounters counters = queue_.counters();
    return counters.rnr_naks_sent + counters.rnr_naks_received;
  }

  std::vector<Span> spans_of(const Segments& segments) const {
    std::vector<Span> spans;
    spans.reserve(segments.size());
    for (const Segment& each : segments) spans.push_back(region_.span(each.offset, each.size));
    return spans;
  }

  Extras extras_for(const Request& request) const {
    Extras extras = request.immediate ? with_immediate(*request.immediate) : Extras();
    if (const auto& notice = request.notice) {
      const RemoteSignal word(RemoteSpan(peer_.memory + notice->offset, 8, peer_.key));
      extras =
          extras | (notice->add ? then_add(word, notice->value) : then_set(word, notice->value));
    }
    return extras;
  }

  Operation operation_for(const Request& request) const {
    const Span local = request.local.size() == 1 ? spans_of(request.local).front() : Span();
    const RemoteSpan remote(peer_.memory + request.remote.front().offset,
                            request.remote.front().size,
                            request.bad_key ? peer_.key ^ 1 : peer_.key);
    const Extras extras = extras_for(request);
    switch (request.kind) {
      case Kind::send:
        return request.is_inline ? op::send_inline(local.data(), local.size(), extras)
                                 : op::send(local, extras);
      case Kind::write:
        return request.is_inline ? op::write_inline(remote, local.data(), local.size(), extras)
                                 : op::write(remote, local, extras);
      case Kind::read:
        return op::read(local, remote);
      case Kind::fetch_add:
        return op::fetch_add(local, remote, request.operand);
      case Kind::compare_swap:
        break;
    }
    return op::compare_swap(local, remote, request.compare, request.operand);
  }

  Nic nic_;
  Region region_;
  Queue queue_;
  Card peer_;
  std::deque<ReceiveTicket> receives_;
  std::uint64_t rnr_naks_before_ = 0;
};

}  // namespace

std::unique_ptr<Endpoint> open_endpoint(const std::string& ip, std::uint32_t mtu,
                                        std::span<std::byte> memory) {
  return std::make_unique<WarpverbsEndpoint>(ip, mtu, memory);
}

}  // namespace wv::interop
