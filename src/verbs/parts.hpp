#pragma once

#include "memory/job_queue.hpp"
#include "transport/queue_pair.hpp"
#include "verbs/loopback.hpp"
#include "verbs/regions.hpp"
#include "verbs/tunnel.hpp"

namespace wv::verbs {

/// What the sending and receiving halves of a connection work with.
struct Parts {
  const Regions& regions;
  memory::JobQueue& jobs;
  ProtectionDomain domain;
  Channel& native;
  Tunnel& tunnel;
  Loopback& loopback;
  transport::QueuePair& software;           ///< Its packets take the tunnel.
  transport::CompletionQueue& completions;  ///< For the posters.
};

}  // namespace wv::verbs
