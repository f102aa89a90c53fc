#include "packets/options.hpp"

#include <unistd.h>

#include <bit>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "packets/send_queue.hpp"

namespace wv::packets {
namespace {

void check_total(std::uint64_t bytes) {
  const auto memory =
      static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  if (bytes <= memory / 2) return;
  base::fail("the port's queues would take {}, over half this host's memory; use fewer or smaller",
             base::format_size(bytes));
}

void check_source(const PacketPortOptions& options) {
  const bool is_file = !options.file.empty();
  const bool is_udp = !options.udp.empty();
  if (is_file == (is_udp || !options.interface.empty())) {
    base::fail("a packet port has one source; give an interface, a UDP address or a file");
  }
  const bool suits = is_file  ? options.source == PacketSource::file
                     : is_udp ? options.source == PacketSource::udp
                              : options.source == PacketSource::xdp ||
                                    options.source == PacketSource::packet_socket;
  if (options.source != PacketSource::automatic && !suits) {
    base::fail("the source '{}' cannot read {}; leave it at 'auto'", to_string(options.source),
               is_file  ? "a file"
               : is_udp ? "a UDP address"
                        : "an interface");
  }
  if ((is_file || is_udp) && (options.promiscuous || options.outgoing)) {
    base::fail("'promiscuous' and 'outgoing' apply only to an interface; leave them out");
  }
  if (!is_file && !options.output_file.empty()) {
    base::fail("only a port that reads a file sends to one; leave the output file out");
  }
}

}  // namespace

void check_range(const char* name, std::uint64_t value, std::uint64_t least, std::uint64_t most) {
  if (value >= least && value <= most) return;
  base::fail("{} is {}; it must be from {} to {}", name, value, least, most);
}

void check_options(const PacketPortOptions& options, std::uint32_t receive_queues) {
  check_source(options);
  check_range("receive_depth", options.receive_depth, 1, kMaxPacketDepth);
  check_range("receive_buffer", options.receive_buffer, kMinPacketBuffer, kMaxPacketBuffer);
  check_range("source_buffer", options.source_buffer, kMinPacketBuffer, kMaxPacketBuffer);
  check_range("send_queues", options.send_queues, 0, kMaxPacketQueues);
  check_range("send_depth", options.send_depth, 1, kMaxPacketDepth);
  check_range("send_size", options.send_size, 0, kMaxPacketSize);
  constexpr std::uint64_t kPerEntry = sizeof(detail::ReceivedEntry) + 2 * sizeof(detail::Word);
  check_total(receive_queues *
              (options.receive_buffer + kPerEntry * std::bit_ceil(options.receive_depth)));
}

void check_send_memory(const PacketPortOptions& options, std::uint32_t send_size) {
  const std::uint64_t bytes =
      std::uint64_t{std::bit_ceil(options.send_depth)} * SendQueue::stride_for(send_size);
  check_range("send_depth times send_size", bytes, 0, kMaxPacketBuffer);
  check_total(bytes * options.send_queues);
}

}  // namespace wv::packets
