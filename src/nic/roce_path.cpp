#include "nic/roce_path.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "link/nearness.hpp"
#include "nic/connector.hpp"
#include "nic/lane_queue.hpp"

namespace wv::nic {
namespace {

std::uint32_t largest_mtu(const Settings& settings, const link::Interface& interface) {
  const bool ipv4 = interface.ip.is_v4();
  const std::uint32_t fits = link::largest_roce_mtu(interface.link_mtu, ipv4);
  const std::uint32_t wanted = std::max(settings.mtu, wire::kMinMtu);
  if (fits < wanted) {
    base::fail(
        "interface {} has an MTU of {}, which cannot carry RoCE packets of {} bytes. {}aise the "
        "interface's MTU to {} or more",
        interface.name, interface.link_mtu, wanted,
        fits == 0 ? "R" : fmt::format("Set WARPVERBS_MTU to {} or auto, or r", fits),
        link::link_mtu_needed(wanted, ipv4));
  }
  return settings.mtu != 0 ? settings.mtu : fits;
}

Identity new_identity(std::uint32_t lane) {
  Identity identity;
  identity.number = link::number_on_lane(base::unpredictable_u32() & wire::Psn::kMask, lane);
  identity.first_psn = base::unpredictable_u32() & wire::Psn::kMask;
  while (identity.token == 0) identity.token = base::unpredictable_u32();
  return identity;
}

class RoceQueue final : public LaneQueue {
 public:
  RoceQueue(RocePath& path, Progress& progress, Connection& connection)
      : LaneQueue(path, progress, connection),
        path_(path),
        progress_(progress),
        connection_(connection) {}

  Address address() const override {
    const NicInfo nic = path_.info();
    const Identity& self = connection_.identity();
    const auto buffer =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(nic.receive_buffer, 1U << 30));
    return {{nic.ip, self.number, self.first_psn, nic.mtu, transport::kMaxReads, nic.port},
            {self.token, buffer}};
  }

 private:
  void establish(const Address& peer) override {
    nic::connect(progress_, connection_, path_.interface(), path_.info(), peer, path_.local());
  }

  RocePath& path_;
  Progress& progress_;
  Connection& connection_;
};

}  // namespace

RocePath::RocePath(const Settings& settings, std::string reason,
                   const std::function<std::string()>& gpu)
    : LanePath(settings), rails_(link::find_rails(settings.address)) {
  if (rails_.size() > 1 && settings.recovery != Recovery::selective) {
    base::fail(
        "several rails need selective recovery; unset WARPVERBS_RECOVERY, or give "
        "WARPVERBS_ADDRESS one address");
  }
  info_.mtu = wire::kMaxMtu;
  std::vector<std::string> names;
  for (const link::Interface& rail : rails_) {
    info_.mtu = std::min(info_.mtu, largest_mtu(settings, rail));
    info_.rails.push_back(rail.ip.to_string());
    names.push_back(rail.name);
  }
  if (rails_.size() > 1 && gpu) {
    info_.nearest_rail = static_cast<std::uint32_t>(link::nearest_interface(names, gpu()));
  }
  std::vector<std::unique_ptr<link::RailLinks>> links =
      link::RailLinks::open(rails_, settings, lanes_wanted());
  const link::UdpLink& first = (*links.front())[0];
  info_.path_reason = std::move(reason);
  info_.ip = first.local().ip.to_string();
  info_.interface = interface().name;
  info_.port = first.local().port;
  info_.lanes = static_cast<std::uint32_t>(links.size());
  info_.receive_buffer = first.receive_buffer();
  info_.batching = first.batching();

  for (std::unique_ptr<link::RailLinks>& link : links) add_lane(std::move(link));
  base::log(settings.log, LogLevel::info,
            fmt::format("software NIC at {} on {}: {} lane(s), MTU up to {}",
                        first.local().to_string(), info_.interface, info_.lanes, info_.mtu));
}

std::unique_ptr<LaneQueue> RocePath::make_queue(std::uint32_t index, const QueueOptions& options) {
  if (!local_ && settings().path != wv::Path::roce) {
    std::vector<Progress*> lanes(info_.lanes);
    for (std::uint32_t i = 0; i < info_.lanes; ++i) lanes[i] = &lane(i);
    local_ =
        std::make_unique<LocalService>(settings(), base::SocketAddress{interface().ip, info_.port},
                                       interface().index, std::move(lanes));
  }
  Progress& progress = lane(index);
  Connection* connection = nullptr;
  while (connection == nullptr)
    connection = Progress::Hold(progress)->add(new_identity(index), options);
  return std::make_unique<RoceQueue>(*this, progress, *connection);
}

}  // namespace wv::nic
