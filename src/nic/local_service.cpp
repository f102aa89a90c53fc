#include "nic/local_service.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/local_socket.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"
#include "link/local_socket.hpp"

namespace wv::nic {
namespace {

/// It comes with the ring's memory and the sender's bell.
struct RingOffer {
  std::uint32_t queue = 0;  ///< Any queue of the receiving lane, and its token.
  std::uint32_t token = 0;
  base::IpAddress ip;  ///< The sender's.
  std::uint32_t port = 0;
};

/// `taken` comes with the receiver's bell.
enum class RingVerdict : std::uint8_t { taken, no_queue, too_many, no_resources };

void require_taken(RingVerdict verdict) {
  if (verdict == RingVerdict::no_queue) base::fail("the peer's queue no longer exists");
  if (verdict == RingVerdict::too_many) {
    base::fail("the peer's lane already takes rings from {} others", LocalRings::kMaxInlets);
  }
  if (verdict != RingVerdict::taken) {
    base::fail("the peer could not map the shared memory; check its `ulimit -n`");
  }
}

}  // namespace

LocalService::LocalService(const Settings& settings, const base::SocketAddress& self,
                           std::uint32_t scope, std::vector<Progress*> lanes)
    : settings_(settings), self_(self), scope_(scope), lanes_(std::move(lanes)) {
  if (settings.faults.any() || !settings.capture.empty()) {
    why_closed_ = fmt::format("WARPVERBS_{} is set, which acts on the packets of the roce path",
                              settings.faults.any() ? "FAULTS" : "CAPTURE");
    return;
  }
  try {
    stop_ = base::FileDescriptor(::eventfd(0, EFD_CLOEXEC));
    if (!stop_) base::fail("cannot make an eventfd ({}); raise `ulimit -n`", base::error_text());
    listener_ = link::listen_locally(self);
    thread_ = base::start_thread("wv-local", [this] { run(); });
  } catch (const Error& error) {
    listener_ = {};
    why_closed_ = error.what();
  }
}

LocalService::~LocalService() {
  if (!thread_.joinable()) return;
  ::eventfd_write(stop_.get(), 1);
  thread_.join();
}

std::shared_ptr<Outlet> LocalService::reach(Progress& lane, const base::SocketAddress& nic,
                                            const Address& peer) const {
  if (!why_closed_.empty()) throw Error(why_closed_);
  if (!peer.is_warpverbs()) base::fail("the peer is not warpverbs");
  {
    const Progress::Hold held(lane);
    std::erase_if(held->local().outlets, [](const auto& outlet) { return outlet.expired(); });
    for (const std::weak_ptr<Outlet>& each : held->local().outlets) {
      std::shared_ptr<Outlet> outlet = each.lock();
      // After a hang-up, the address is that of a new NIC.
      if (outlet && outlet->peer == nic &&
          outlet->peer_lane == link::lane_of(peer.roce().queue_number) &&
          !link::readable_by(outlet->socket.get(), now())) {
        return outlet;
      }
    }
  }
  std::shared_ptr<Outlet> outlet = offer(lane, nic, peer);
  Progress::Hold(lane)->local().outlets.push_back(outlet);
  return outlet;
}

std::shared_ptr<Outlet> LocalService::offer(Progress& lane, const base::SocketAddress& nic,
                                            const Address& peer) const {
  base::FileDescriptor socket = link::dial_locally(nic);
  if (!socket && !link::is_on_this_host(nic.ip, scope_)) {
    base::fail("the peer is on another host, or in another network namespace");
  }
  if (!socket) {
    base::fail(
        "the peer takes no shared memory: it has WARPVERBS_PATH=roce, WARPVERBS_FAULTS or "
        "WARPVERBS_CAPTURE set, or it has gone");
  }
  const base::FileDescriptor memory = link::make_ring_memory();
  link::RingMapping ring = link::map_ring(memory.get());
  const RingOffer offer{peer.roce().queue_number, peer.extension().token, self_.ip, self_.port};
  RingVerdict verdict{};
  link::PassedDescriptors passed;
  if (!link::send_message(socket.get(), std::as_bytes(std::span(&offer, 1)),
                          std::array{memory.get(), lane.bell()}) ||
      !link::readable_by(socket.get(), now() + settings_.connect_timeout) ||
      !link::receive_message(socket.get(), std::as_writable_bytes(std::span(&verdict, 1)),
                             passed)) {
    base::fail("the peer hung up, or did not answer on its Unix socket within {}",
               base::format_duration(settings_.connect_timeout));
  }
  require_taken(verdict);
  if (!passed[0]) base::fail("this process has no descriptor left; raise `ulimit -n`");
  return std::make_shared<Outlet>(Outlet{
      nic, link::lane_of(offer.queue), std::move(socket), {std::move(ring), std::move(passed[0])}});
}

void LocalService::run() {
  std::vector<pollfd> events;
  for (;;) {
    events.assign({{stop_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}});
    for (const Caller& caller : callers_) events.push_back({caller.socket.get(), POLLIN, 0});
    ::poll(events.data(), events.size(), -1);
    if (events[0].revents != 0) return;
    for (std::size_t i = 0; i < callers_.size(); ++i) {
      Caller& caller = callers_[i];
      if (events[i + 2].revents == 0) continue;
      if (caller.ring != nullptr || !take_offer(caller)) dismiss(caller);
    }
    std::erase_if(callers_, [](const Caller& caller) { return !caller.socket; });
    if (events[1].revents != 0) admit();
  }
}

void LocalService::admit() {
  base::FileDescriptor socket(
      ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) {
    // Out of descriptors, the listener stays readable.
    link::readable_by(stop_.get(), now() + std::chrono::milliseconds(10));
  } else if (base::peer_of_same_user(socket)) {
    callers_.push_back({std::move(socket)});
  }
}

bool LocalService::take_offer(Caller& caller) {
  RingOffer offer;
  link::PassedDescriptors passed;
  if (!link::receive_message(caller.socket.get(), std::as_writable_bytes(std::span(&offer, 1)),
                             passed)) {
    return false;
  }
  const auto answer = [&](RingVerdict verdict, std::span<const int> bell = {}) {
    return link::send_message(caller.socket.get(), std::as_bytes(std::span(&verdict, 1)), bell) &&
           verdict == RingVerdict::taken;
  };
  const std::uint32_t index = link::lane_of(offer.queue);
  if (index >= lanes_.size()) return answer(RingVerdict::no_queue);
  if (!passed[1]) return answer(RingVerdict::no_resources);
  caller.lane = lanes_[index];
  try {
    auto ring = std::make_unique<link::RingReader>(
        link::map_ring(passed[0].get()), std::move(passed[1]),
        base::SocketAddress{offer.ip, static_cast<std::uint16_t>(offer.port)});
    const Progress::Hold lane(*caller.lane);
    const auto* queue = dynamic_cast<const Connection*>(lane->find(offer.queue));
    if (queue == nullptr || queue->identity().token != offer.token) {
      return answer(RingVerdict::no_queue);
    }
    if (lane->local().inlets.size() >= LocalRings::kMaxInlets) return answer(RingVerdict::too_many);
    caller.ring = lane->local().inlets.emplace_back(std::move(ring)).get();
  } catch (const std::exception&) {
    return answer(RingVerdict::no_resources);
  }
  return answer(RingVerdict::taken, std::array{caller.lane->bell()});
}

void LocalService::dismiss(Caller& caller) {
  if (caller.ring != nullptr) Progress::Hold(*caller.lane)->remove(*caller.ring, now());
  caller = {};
}

}  // namespace wv::nic
