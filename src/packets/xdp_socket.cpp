#include "packets/xdp_socket.hpp"

#include <chrono>
#include <cstring>
#include <thread>

namespace wv::packets {

XdpSocket::XdpSocket(const Interface& interface, std::uint32_t queue, const Shape& shape)
    : buffers(map_memory(std::size_t{shape.buffers} * shape.buffer_size)),
      socket(::socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0)) {
  const auto require = [&](bool worked, const char* remedy) {
    if (worked) return;
    base::fail("cannot set up AF_XDP on queue {} of {}: {}; {}", queue, interface.name,
               base::error_text(), remedy);
  };
  const int descriptor = socket.get();
  require(descriptor >= 0, "it needs CAP_NET_RAW, and Linux with CONFIG_XDP_SOCKETS");
  xdp_umem_reg memory;
  std::memset(&memory, 0, sizeof memory);  // Newer kernels read what is padding in older headers.
  memory.addr = reinterpret_cast<std::uint64_t>(buffers.get());
  memory.len = std::uint64_t{shape.buffers} * shape.buffer_size;
  memory.chunk_size = shape.buffer_size;
  require(set_option(descriptor, SOL_XDP, XDP_UMEM_REG, memory),
          "raise `ulimit -l`, or use a smaller source buffer");
  xdp_mmap_offsets offsets{};
  require(set_option(descriptor, SOL_XDP, XDP_UMEM_FILL_RING, shape.buffers) &&
              set_option(descriptor, SOL_XDP, XDP_UMEM_COMPLETION_RING, shape.buffers) &&
              set_option(descriptor, SOL_XDP, shape.transmits ? XDP_TX_RING : XDP_RX_RING,
                         shape.buffers) &&
              get_option(descriptor, SOL_XDP, XDP_MMAP_OFFSETS, offsets),
          "use a smaller source buffer");
  if (shape.transmits) {
    packets = {descriptor, XDP_PGOFF_TX_RING, offsets.tx, shape.buffers};
    spare = {descriptor, XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr, shape.buffers};
  } else {
    packets = {descriptor, XDP_PGOFF_RX_RING, offsets.rx, shape.buffers};
    spare = {descriptor, XDP_UMEM_PGOFF_FILL_RING, offsets.fr, shape.buffers};
    for (std::uint32_t i = 0; i < shape.buffers; ++i)
      spare[i] = std::uint64_t{i} * shape.buffer_size;
    spare.produce_to(shape.buffers);
  }

  constexpr int kUsePieces = 1 << 4;  // XDP_USE_SG
  const auto flags = static_cast<std::uint16_t>((shape.in_pieces ? kUsePieces : 0) |
                                                (shape.must_copy ? XDP_COPY : 0));
  const sockaddr_xdp address{AF_XDP, flags, static_cast<std::uint32_t>(interface.index), queue, 0};
  // Linux frees a queue some time after its last socket was closed.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  while (::bind(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    require(errno == EBUSY,
            shape.in_pieces ? "jumbo frames need Linux 6.6" : "use a packet socket");
    require(std::chrono::steady_clock::now() < deadline, "end the program that has this queue");
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace wv::packets
