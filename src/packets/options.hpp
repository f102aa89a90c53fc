// The limits on a port's options.
#pragma once

#include <cstdint>

#include "warpverbs/packet_port.hpp"

namespace wv::packets {

/// These throw an `Error` that names the option and its limits.
void check_range(const char* name, std::uint64_t value, std::uint64_t least, std::uint64_t most);
void check_options(const PacketPortOptions& options, std::uint32_t receive_queues);
void check_send_memory(const PacketPortOptions& options, std::uint32_t send_size);

}  // namespace wv::packets
