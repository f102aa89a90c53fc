// The ranks of one world that live in this process. A rank that leaves goes on serving the others,
// but it cannot wait for one that the same thread may be about to destroy. So their sessions end
// together, when the last of them leaves.
#pragma once

#include <cstdint>
#include <memory>

namespace wv::world {

class Session;

/// Takes the session into its world's household. Pass the result to `release`, once.
Session* adopt(std::uint64_t world_id, std::unique_ptr<Session> session);

/// The session leaves. If it is the last here, all of them linger and are then destroyed.
void release(Session* session);

}  // namespace wv::world
