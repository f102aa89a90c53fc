// Multicast groups, which are those of IP.
#include <algorithm>
#include <map>

#include "ibverbs/addressing.hpp"
#include "ibverbs/engine.hpp"
#include "nic/progress.hpp"

namespace wv::ibverbs {
namespace {

/// Stands at the multicast queue number, and hands each packet to the members of its group.
class Groups final : public nic::Relay {
 public:
  static Groups& of(nic::Lane& lane) {
    if (lane.find(wire::kMulticastQueue) == nullptr) lane.add(std::make_unique<Groups>(lane));
    return static_cast<Groups&>(*lane.find(wire::kMulticastQueue));
  }
  explicit Groups(nic::Lane& lane) : Relay(wire::kMulticastQueue), lane_(lane) {}

  void join(const base::IpAddress& group, Engine& member) {
    if (!members_.contains(group.bytes)) {
      require(members_.size() < kMostGroups, "the process is in max_mcast_grp groups", ENOMEM);
      lane_.link().join(group);
    }
    members_[group.bytes].push_back(&member);
  }

  void leave(const base::IpAddress& group, Engine& member) {
    std::erase(members_[group.bytes], &member);
    if (!members_[group.bytes].empty()) return;
    members_.erase(group.bytes);
    lane_.link().leave(group);
  }

  void receive(const link::Arrival& arrival, Time now) override {
    const auto found = members_.find(lane_.link().destination().bytes);
    if (found == members_.end()) return;
    for (Engine* member : found->second) {
      member->receive(arrival, now);
      lane_.activate(*member);
    }
  }

 private:
  nic::Lane& lane_;
  std::map<std::array<std::uint8_t, 16>, std::vector<Engine*>> members_;
};

base::IpAddress group_for(const QueuePair& pair, const ibv_gid& gid) {
  require(pair.service == wire::Service::datagram, "only a UD queue pair can be in a group");
  const bool ipv4 = pair.adapter().ip().is_v4();
  require(is_multicast(ip_of(gid)) && (ipv4 || !ip_of(gid).is_v4()),
          "the GID is no multicast address that this NIC can use");
  return group_of(gid, ipv4);
}

}  // namespace

void leave_group(QueuePair& pair, const base::IpAddress& group) {
  require(std::erase(pair.groups, group) != 0, "the queue pair is not in that group");
  const nic::Progress::Hold lane(pair.progress);
  Groups::of(*lane).leave(group, *pair.engine);
}

}  // namespace wv::ibverbs

using namespace wv::ibverbs;

WV_EXPORT int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t /*lid*/) {
  return call(
      [=] {
        QueuePair& pair = QueuePair::usable(qp);
        const wv::base::IpAddress group = group_for(pair, *gid);
        if (std::ranges::find(pair.groups, group) != pair.groups.end()) return;
        const wv::nic::Progress::Hold lane(pair.progress);
        Groups::of(*lane).join(group, *pair.engine);
        pair.groups.push_back(group);
      },
      EADDRNOTAVAIL);
}

WV_EXPORT int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t /*lid*/) {
  return call([=] {
    QueuePair& pair = QueuePair::usable(qp);
    leave_group(pair, group_for(pair, *gid));
  });
}
