#pragma once

#include <cstdint>

#include "link/interfaces.hpp"
#include "nic/local_service.hpp"
#include "nic/progress.hpp"
#include "warpverbs/address.hpp"
#include "warpverbs/nic.hpp"

namespace wv::nic {

/// Connects a queue: checks the route, probes the path if the peer is ours, and settles the MTU,
/// the rails and the recovery. It blocks, and throws an `Error` that names the cause.
/// With `local`, the queue takes the local path if it can.
void connect(Progress& progress, Connection& connection, const link::Interface& interface,
             const NicInfo& nic, const Address& peer, const LocalService* local);

}  // namespace wv::nic
