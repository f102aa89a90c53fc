#include "world/household.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/system.hpp"
#include "world/session.hpp"

namespace wv::world {
namespace {

struct Household {
  std::vector<std::unique_ptr<Session>> sessions;
  std::size_t left = 0;
};

struct Registry {
  void publish_largest() const {
    std::size_t most = 1;
    for (const auto& [id, household] : households) most = std::max(most, household.sessions.size());
    base::ranks_in_process.store(static_cast<std::uint32_t>(most));
  }

  std::mutex mutex;
  std::map<std::uint64_t, Household> households;
  std::map<const Session*, std::uint64_t> world_ids;
};

/// Never destroyed, since a `World` with static lifetime may be older than it.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

Session* adopt(std::uint64_t world_id, std::unique_ptr<Session> session) {
  Registry& all = registry();
  const std::scoped_lock lock(all.mutex);
  all.world_ids[session.get()] = world_id;
  Session* adopted = all.households[world_id].sessions.emplace_back(std::move(session)).get();
  all.publish_largest();
  return adopted;
}

void release(Session* session) {
  session->leave();
  Registry& all = registry();
  std::unique_lock lock(all.mutex);
  const std::uint64_t world_id = all.world_ids.extract(session).mapped();
  Household& household = all.households.at(world_id);
  if (++household.left < household.sessions.size()) return;
  const std::vector<std::unique_ptr<Session>> sessions = std::move(household.sessions);
  all.households.erase(world_id);
  all.publish_largest();
  lock.unlock();
  for (const std::unique_ptr<Session>& each : sessions) each->linger();
}

}  // namespace wv::world
