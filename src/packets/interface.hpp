// A network interface as a source. AF_XDP and packet sockets differ only in how they receive.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/file_descriptor.hpp"
#include "packets/source.hpp"

namespace wv::packets {

struct Interface {
  /// Throws an `Error` that lists the interfaces, if there is none of that name or it is down.
  static Interface find(const std::string& name);

  /// With an Ethernet header and two VLAN tags.
  std::uint32_t longest_frame() const { return mtu + 22; }

  std::string name;
  int index = 0;
  std::uint32_t mtu = 0;
  std::uint32_t receive_queues = 1;
  std::uint32_t most_receive_queues = 1;  ///< With those that it may start to use later.
  std::uint64_t mac_address = 0;
  bool is_loopback = false;
  bool is_ethernet = false;  ///< Otherwise its packets are taken without their link's header.
};

/// It receives nothing until it is bound. Throws an `Error` that names the missing privilege.
base::FileDescriptor open_packet_socket(const Interface& interface);

class InterfaceSource : public Source {
 public:
  Sent send(std::span<const Packet> frames) final;
  void check() final;

 protected:
  InterfaceSource(const Interface& interface, bool promiscuous);

 private:
  const Interface interface_;
  const base::FileDescriptor sender_;
};

std::unique_ptr<Source> open_xdp(const Interface& interface, const PacketPortOptions& options,
                                 const Rules& rules);
std::unique_ptr<Source> open_packet_ring(const Interface& interface,
                                         const PacketPortOptions& options);

}  // namespace wv::packets
