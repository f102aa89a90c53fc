// All of packet processing, for the host and for kernels. See docs/packets.md.
#pragma once

#include "warpverbs/packet.hpp"
#include "warpverbs/packet_checksums.hpp"
#include "warpverbs/packet_gather.hpp"
#include "warpverbs/packet_headers.hpp"
#include "warpverbs/packet_port.hpp"
#include "warpverbs/packet_receiver.hpp"
#include "warpverbs/packet_ring.hpp"
#include "warpverbs/packet_sender.hpp"
