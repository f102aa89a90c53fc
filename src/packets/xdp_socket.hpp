// An AF_XDP socket on one queue of an interface, with its buffers and rings.
#pragma once

#include <linux/if_xdp.h>

#include <cstdint>

#include "base/file_descriptor.hpp"
#include "packets/interface.hpp"
#include "packets/sockets.hpp"

namespace wv::packets {

/// In a descriptor's options: the packet goes on in the next. Older headers lack XDP_PKT_CONTD.
inline constexpr std::uint32_t kXdpContinues = 1;

/// Positions run freely, and wrap at 2^32.
template <class Entry>
class XdpRing {
 public:
  XdpRing() = default;
  XdpRing(int socket, off_t page, const xdp_ring_offset& offsets, std::uint32_t size)
      : mapping_(map_memory(offsets.desc + size * sizeof(Entry), socket, page)),
        producer_(reinterpret_cast<std::uint32_t*>(mapping_.get() + offsets.producer)),
        consumer_(reinterpret_cast<std::uint32_t*>(mapping_.get() + offsets.consumer)),
        entries_(reinterpret_cast<Entry*>(mapping_.get() + offsets.desc)),
        mask_(size - 1) {}

  Entry& operator[](std::uint32_t position) const { return entries_[position & mask_]; }
  std::uint32_t produced() const { return __atomic_load_n(producer_, __ATOMIC_ACQUIRE); }
  std::uint32_t consumed() const { return __atomic_load_n(consumer_, __ATOMIC_ACQUIRE); }
  void produce_to(std::uint32_t end) { __atomic_store_n(producer_, end, __ATOMIC_RELEASE); }
  void consume_to(std::uint32_t end) { __atomic_store_n(consumer_, end, __ATOMIC_RELEASE); }

 private:
  Mapping mapping_;
  std::uint32_t* producer_ = nullptr;
  std::uint32_t* consumer_ = nullptr;
  Entry* entries_ = nullptr;
  std::uint32_t mask_ = 0;
};

struct XdpSocket {
  struct Shape {
    std::uint32_t buffers = 0;  ///< A power of two.
    std::uint32_t buffer_size = 0;
    bool in_pieces = false;  ///< Whether a packet may take several buffers.
    bool must_copy = false;
    bool transmits = false;  ///< In place of receiving.
  };

  /// Throws `Error`. One that receives has given all its buffers to Linux.
  XdpSocket(const Interface& interface, std::uint32_t queue, const Shape& shape);

  Mapping buffers;
  base::FileDescriptor socket;
  XdpRing<xdp_desc> packets;
  XdpRing<std::uint64_t> spare;  ///< The fill ring, or if it transmits the completion ring.
};

}  // namespace wv::packets
