#include "warpverbs/packet_port.hpp"

#include <utility>

#include "packets/port.hpp"
#include "warpverbs/packet_sender.hpp"

namespace wv {

const char* to_string(PacketSource source) noexcept {
  switch (source) {
    case PacketSource::automatic:
      return "auto";
    case PacketSource::xdp:
      return "xdp";
    case PacketSource::packet_socket:
      return "packet-socket";
    case PacketSource::udp:
      return "udp";
    case PacketSource::file:
      return "file";
  }
  return "unknown";
}

PacketPort::PacketPort(const PacketPortOptions& options, const Settings& settings)
    : port_(std::make_unique<packets::Port>(options, settings, gpu::cuda_platform())) {}
PacketPort::PacketPort(PacketPort&& other) noexcept = default;
PacketPort& PacketPort::operator=(PacketPort&& other) noexcept = default;
PacketPort::~PacketPort() = default;

packets::Port& PacketPort::port() const {
  if (!port_) base::fail("this PacketPort has been moved from; use the one that it was moved to");
  return *port_;
}

PacketReceiver PacketPort::receiver(std::uint32_t queue) {
  return receiver(queue, port().runs_on());
}

PacketReceiver PacketPort::receiver(std::uint32_t queue, RunsOn runs_on) {
  return PacketReceiver(port().receiver(queue, runs_on));
}

PacketSender PacketPort::sender(std::uint32_t queue) { return sender(queue, port().runs_on()); }

PacketSender PacketPort::sender(std::uint32_t queue, RunsOn runs_on) {
  return PacketSender(port().sender(queue, runs_on));
}

BatchRing PacketPort::create_ring(std::uint32_t depth, RunsOn from, RunsOn to) {
  return BatchRing(port().create_ring(depth, from, to));
}

void PacketPort::close() { port().close(); }
PacketPortInfo PacketPort::info() const { return port().info(); }
PacketCounters PacketPort::counters() const { return port().counters(); }

}  // namespace wv
