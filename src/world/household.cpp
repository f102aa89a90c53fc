#include "world/household.hpp"

#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "world/session.hpp"

namespace wv::world {
namespace {

struct Household {
  std::vector<std::unique_ptr<Session>> sessions;
  std::size_t left = 0;
};

struct Registry {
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
  return all.households[world_id].sessions.emplace_back(std::move(session)).get();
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
  lock.unlock();
  for (const std::unique_ptr<Session>& each : sessions) each->linger();
}

}  // namespace wv::world
