#include "verbs/verbs_path.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "nic/lane_queue.hpp"
#include "verbs/connection.hpp"

namespace wv::verbs {
namespace {

using nic::Progress;

void require_same_fabric(const Port& port, const Address& peer) {
  const RoceEndpoint& end = peer.roce();
  if (peer.is_warpverbs() && !peer.is_verbs()) {
    base::fail(
        "cannot connect to {}: it is on the roce path, and this end is on the verbs path. Set "
        "WARPVERBS_PATH alike at both ends",
        end.ip);
  }
  const auto refuse = [&](const char* why) {
    base::fail(
        "cannot connect from {} on {} to {}: {}. Choose ports on one fabric with "
        "WARPVERBS_DEVICE, or set WARPVERBS_PATH=roce",
        port.gid.to_string(), port.device, end.ip, why);
  };
  const base::IpAddress gid = base::IpAddress::parse(end.ip).value_or(base::IpAddress());
  if ((port.lid == 0) != (end.lid == 0)) refuse("one is on InfiniBand and the other on Ethernet");
  if (gid.is_v4() != port.gid.is_v4()) refuse("one GID is IPv4 and the other IPv6");
  if (port.lid != 0 &&
      !std::equal(gid.bytes.begin(), gid.bytes.begin() + 8, port.gid.bytes.begin())) {
    refuse("they are on different InfiniBand subnets");
  }
}

class VerbsQueue final : public nic::LaneQueue {
 public:
  VerbsQueue(VerbsPath& path, Progress& progress, Connection& connection, const Port& port)
      : LaneQueue(path, progress, connection),
        progress_(progress),
        connection_(connection),
        port_(port),
        mtu_(path.info().mtu) {}

  Address address() const override { return connection_.address(mtu_); }

 private:
  /// Needs the lane.
  void require_unconnected() const {
    if (connection_.state() == transport::State::error) {
      base::fail("cannot connect a queue that has failed; make a new one");
    }
    if (connection_.state() != transport::State::initialized) {
      base::fail("this queue is already connected to {}; make a new one", connection_.info().peer);
    }
  }

  void establish(const Address& peer) override {
    require_same_fabric(port_, peer);
    if (!peer.is_warpverbs() && peer.roce().mtu > mtu_) {
      base::fail(
          "cannot connect to {} with an MTU of {}: this end allows {}. Use that at both ends",
          peer.roce().ip, peer.roce().mtu, mtu_);
    }
    const std::uint32_t mtu = std::min(mtu_, peer.roce().mtu);
    {
      const Progress::Hold lane(progress_);
      require_unconnected();
    }
    connection_.connect_channels(peer, mtu);  // It may wait for ARP, so the lane is left running.
    const Progress::Hold lane(progress_);
    require_unconnected();
    connection_.establish(peer, mtu);
    lane->activate(connection_);
  }

  Progress& progress_;
  Connection& connection_;
  const Port& port_;
  const std::uint32_t mtu_;
};

}  // namespace

VerbsPath::VerbsPath(const Settings& settings, std::shared_ptr<gpu::Platform> platform,
                     const Library& library, const Port& port, std::string reason)
    : LanePath(settings),
      platform_(std::move(platform)),
      device_(library, port),
      regions_(regions(), device_.max_segments()) {
  if (settings.mtu > port.mtu) {
    base::fail(
        "{} port {} has an MTU of {}. Set WARPVERBS_MTU to that or auto, or raise the port's",
        port.device, port.number, port.mtu);
  }
  info_.path = wv::Path::verbs;
  info_.path_reason = std::move(reason);
  info_.ip = port.gid.to_string();
  info_.interface = port.interface;
  info_.mtu = settings.mtu != 0 ? settings.mtu : port.mtu;
  info_.lanes = lanes_wanted();
  info_.device = port.device;
  info_.device_port = port.number;
  info_.gid_index = port.gid_index;
  info_.lid = port.lid;
  device_.domain({});
  try {
    while (completions_.size() != info_.lanes) {
      auto completions = std::make_unique<Completions>(device_, regions_);
      completions_.push_back(completions.get());
      add_lane(std::move(completions));
    }
  } catch (...) {
    stop_lanes();
    throw;
  }
  base::log(settings.log, LogLevel::info,
            fmt::format("verbs NIC on {} port {} at {}: {} lane(s), MTU up to {}", port.device,
                        port.number, info_.ip, info_.lanes, info_.mtu));
}

NicInfo VerbsPath::info() const {
  const std::lock_guard lock(telling_);
  return info_;
}

Mapping VerbsPath::map_gpu_memory(Domain& domain, const memory::Registration& region) {
  // Its NIC would need jobs run by kernels that know nothing of them.
  if (device_.port().device == kDropIn) return {.how = "wv0 is software, and has no GPUDirect"};
  const int ordinal = platform_->locate(region.address, region.size).ordinal;
  Mapping mapping =
      map_gpu(device_, domain, region, platform_->share(ordinal, region.address, region.size));
  const std::lock_guard lock(mapping_);
  if (!mapping.region || domain.flush_region) return mapping;

  runtime_ = gpu::Runtime::of(platform_, ordinal, settings().log);
  const auto word = reinterpret_cast<std::uint64_t>(runtime_->spare_word());
  Mapping flush =
      map_gpu(device_, domain, {.address = word, .size = 8, .access = Access::remote_read},
              platform_->share(ordinal, word, 8));
  if (!flush.region) return flush;
  change_regions([&](memory::RegionTable& /*table*/) {
    domain.flush_region = std::move(flush.region);
    domain.flush_address = word;
    domain.gpu = flush.home;
  });
  return mapping;
}

void VerbsPath::tell_of(const Mapping& mapping) {
  const std::lock_guard lock(telling_);
  if (told_of_staging_) return;
  told_of_staging_ = !mapping.region;
  info_.gpu_memory =
      (told_of_staging_ ? "staged through host memory: " : "GPUDirect through ") + mapping.how;
  const bool surprises = told_of_staging_ && device_.port().device != kDropIn;
  base::log(settings().log, surprises ? LogLevel::warning : LogLevel::info,
            (told_of_staging_ ? "GPU memory is " : "GPU memory has ") + info_.gpu_memory);
}

std::uint32_t VerbsPath::add_region(const memory::Registration& region) {
  Domain& domain = device_.domain(region.domain);
  Mapping mapping;
  if (region.size != 0) {
    mapping = region.on_gpu ? map_gpu_memory(domain, region) : map_host(device_, domain, region);
    if (region.on_gpu) tell_of(mapping);
  }
  std::uint32_t key = 0;
  change_regions([&](memory::RegionTable& table) {
    key = table.add(region);
    regions_.add(key, std::move(mapping));
  });
  return key;
}

void VerbsPath::remove_region(std::uint32_t key, const memory::Registration& region) noexcept {
  Mapping mapping;  // The device lets go of it once the lanes run again.
  change_regions([&](memory::RegionTable& /*table*/) { mapping = regions_.remove(key); });
  mapping.region.reset();
  LanePath::remove_region(key, region);
}

nic::Exposure VerbsPath::exposure(std::uint32_t key, const memory::Registration& region) {
  const Progress::Hold unchanging(lane(0));
  const Mapping& mapping = regions_.at(key);
  return {tagged(region.address, mapping.home), mapping.region ? mapping.region->rkey : key,
          mapping.region && region.on_gpu};
}

std::unique_ptr<nic::LaneQueue> VerbsPath::make_queue(std::uint32_t index,
                                                      const QueueOptions& options) {
  Site site{device_, device_.domain(options.domain)};
  site.first_psn = base::unpredictable_u32() & wire::Psn::kMask;
  Progress& progress = lane(index);
  Connection* connection = nullptr;
  {
    const Progress::Hold held(progress);
    while (site.connection == 0 || held->find(site.connection) != nullptr) {
      site.connection = link::number_on_lane(base::unpredictable_u32() & wire::Psn::kMask, index);
    }
    auto made = std::make_unique<Connection>(settings(), regions_, held->jobs(),
                                             *completions_[index], site, options);
    connection = made.get();
    held->add(std::move(made));
  }
  return std::make_unique<VerbsQueue>(*this, progress, *connection, device_.port());
}

}  // namespace wv::verbs
