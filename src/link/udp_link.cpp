#include "link/udp_link.hpp"

#include <linux/sockios.h>
#include <netinet/udp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "link/fault_injector.hpp"
#include "link/socket.hpp"
#include "warpverbs/limits.hpp"

namespace wv::link {

std::vector<std::unique_ptr<UdpLink>> UdpLink::open(const Interface& interface,
                                                    const Settings& settings, std::uint32_t lanes,
                                                    std::uint32_t rail) {
  require_traffic_classes(settings, interface.ip.is_v4());
  auto sockets = open_lane_sockets(interface, settings, std::min(lanes, kMaxLanes));
  const auto capture = settings.capture.empty() ? nullptr : std::make_shared<CaptureFile>(settings);
  std::vector<std::unique_ptr<UdpLink>> links;
  for (base::FileDescriptor& socket : sockets) {
    std::unique_ptr<UdpLink> link(
        new UdpLink(interface, settings, rail, std::move(socket), capture));
    if (settings.faults.any()) {
      link->faults_ = std::make_unique<FaultInjector>(
          settings.faults, std::size_t{rail} * kMaxLanes + links.size(), link->sender_);
    }
    links.push_back(std::move(link));
  }
  return links;
}

UdpLink::UdpLink(Interface interface, const Settings& settings, std::uint32_t rail,
                 base::FileDescriptor socket, std::shared_ptr<CaptureFile> capture)
    : interface_(std::move(interface)),
      socket_(std::move(socket)),
      local_(bound_address(socket_.get())),
      receive_buffer_(
          static_cast<std::uint64_t>(get_option(socket_.get(), SOL_SOCKET, SO_RCVBUF).value_or(0))),
      data_class_(data_class(settings)),
      notification_class_(notification_class(settings)),
      capture_(capture ? std::make_unique<Capture>(std::move(capture)) : nullptr),
      receiver_(counters_, capture_.get(), rail),
      // A kernel without UDP_SEGMENT would ignore the request and send a batch as one datagram.
      sender_(set_option(socket_.get(), SOL_UDP, UDP_SEGMENT, 0), counters_, capture_.get()) {}

UdpLink::~UdpLink() = default;

Route UdpLink::open_route(const base::SocketAddress& peer, std::uint32_t peer_queue) {
  base::FileDescriptor& socket = sending_sockets_[lane_of(peer_queue)];
  if (!socket) socket = open_sending_socket(interface_);
  return {socket.get(), bound_address(socket.get()), peer, interface_.index, data_class_};
}

Route UdpLink::return_route(const base::SocketAddress& peer) const {
  return {socket_.get(), local_, peer, interface_.index, data_class_};
}

bool UdpLink::send(const Route& route, const wire::Headers& headers,
                   std::span<const std::byte> payload, wire::PacketSink::Payload kind) {
  const auto send_by = [&](const Route& way) {
    return faults_ ? faults_->send(way, headers, payload)
                   : sender_.send(way, headers, payload, kind);
  };
  if (headers.opcode == wire::Opcode::congestion_notification) [[unlikely]] {
    return send_by(route.in_class(notification_class_));
  }
  return send_by(route);
}

wire::PacketSink::Taken UdpLink::send_train(const Route& route, const wire::Headers& first,
                                            std::span<const wire::Car> cars) {
  if (!faults_) return sender_.send_train(route, first, cars);
  wire::Headers headers = first;
  headers.address = cars.front().address;
  return {1, faults_->send(route, headers, {cars.front().payload, first.length})};
}

bool UdpLink::is_paused(const Route& route, std::optional<std::uint64_t>& mark) const {
  const std::uint64_t heard = receiver_.acknowledgements();
  int waiting = 0;
  return std::exchange(mark, heard).value_or(heard) == heard &&
         ioctl(route.descriptor(), SIOCOUTQ, &waiting) == 0 && waiting != 0;
}

void UdpLink::flush() {
  if (faults_) [[unlikely]]
    faults_->release();
  sender_.flush();
}

UdpLink::Received UdpLink::receive(std::span<std::byte> buffer) {
  return receiver_.receive(socket_.get(), local_, buffer);
}

UdpLink::Received UdpLink::receive_returned(const Route& route, std::span<std::byte> buffer) {
  return receiver_.receive(route.descriptor(), route.source(), buffer);
}

void UdpLink::join(const base::IpAddress& group) {
  if (!group_poller_) group_poller_ = base::FileDescriptor(epoll_create1(EPOLL_CLOEXEC));
  base::FileDescriptor socket = open_group_socket(interface_, group, receive_buffer_);
  epoll_event event{.events = EPOLLIN, .data = {.fd = socket.get()}};
  if (!group_poller_ || epoll_ctl(group_poller_.get(), EPOLL_CTL_ADD, socket.get(), &event) != 0) {
    base::fail("cannot watch a multicast socket: {}; raise `ulimit -n`", base::error_text());
  }
  groups_.push_back({group, std::move(socket)});
}

void UdpLink::leave(const base::IpAddress& group) {
  const auto found = std::ranges::find(groups_, group, &Group::ip);
  if (found == groups_.end()) return;
  epoll_ctl(group_poller_.get(), EPOLL_CTL_DEL, found->socket.get(), nullptr);
  groups_.erase(found);
}

UdpLink::Received UdpLink::receive_multicast(std::span<std::byte> buffer) {
  epoll_event event{};
  if (epoll_wait(group_poller_.get(), &event, 1, 0) != 1) return {};
  const int socket = event.data.fd;
  const auto group =
      std::ranges::find(groups_, socket, [](const Group& each) { return each.socket.get(); });
  return receiver_.receive(socket, {group->ip, wire::kRocePort}, buffer);
}

}  // namespace wv::link
