#include "verbs/ports.hpp"

#include <fmt/ranges.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "link/nearness.hpp"

namespace wv::verbs {
namespace {

/// `WARPVERBS_DEVICE`: NAME[:PORT[:GID_INDEX]].
struct Wish {
  std::string device;
  std::optional<int> port;
  std::optional<int> gid_index;
};

Wish parse_wish(const std::string& text) {
  const std::vector<std::string_view> parts = base::split(text, ':');
  if (parts.size() > 3) {
    base::fail("WARPVERBS_DEVICE: {} is not NAME, NAME:PORT or NAME:PORT:GID_INDEX",
               base::quote(text));
  }
  Wish wish;
  if (!parts.empty()) wish.device = parts[0];
  if (parts.size() > 1) wish.port = base::parse_count("WARPVERBS_DEVICE's port", parts[1], 1, 255);
  if (parts.size() > 2) {
    wish.gid_index = base::parse_count("WARPVERBS_DEVICE's GID index", parts[2], 0, 255);
  }
  return wish;
}

class DeviceList {
 public:
  explicit DeviceList(const Library& library)
      : list_(library.get_device_list(&count_), library.free_device_list) {}
  std::span<ibv_device* const> devices() const {
    return {list_.get(), list_ ? static_cast<std::size_t>(count_) : 0};
  }

 private:
  int count_ = 0;
  std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list_;
};

/// As the header's inline function does, which would need the library at link time.
bool query_port(const Library& library, ibv_context* context, std::uint8_t number,
                ibv_port_attr& port) {
  const verbs_context* extended = verbs_get_ctx(context);
  if (extended != nullptr &&
      extended->sz >= sizeof(verbs_context) - offsetof(verbs_context, query_port) &&
      extended->query_port != nullptr) {
    return extended->query_port(context, number, &port, sizeof port) == 0;
  }
  return library.query_port(context, number, reinterpret_cast<_compat_ibv_port_attr*>(&port)) == 0;
}

/// Gbit/s, from the codes of the port's width and of each lane's speed.
double rate_of(const ibv_port_attr& port) {
  constexpr std::array<double, 9> kLanes = {1, 4, 8, 12, 2};
  constexpr std::array<double, 9> kSpeeds = {2.5, 5, 10, 10, 14, 25, 50, 100};
  return kLanes.at(std::countr_zero(port.active_width)) *
         kSpeeds.at(std::countr_zero(port.active_speed));
}

struct Candidate {
  Port port;
  std::string place;  ///< Its folder under /sys/devices.
  double rate = 0;
  bool has_address = false;  ///< Its GID is `Settings::address`.
};

/// Collects the ports that could be used, and what is wrong with the others.
class Survey {
 public:
  Survey(const Library& library, const Settings& settings)
      : library_(library), settings_(settings), wish_(parse_wish(settings.device)) {
    const DeviceList list(library);
    for (ibv_device* device : list.devices()) look_at(*device);
  }

  const std::vector<Candidate>& candidates() const { return candidates_; }

  [[noreturn]] void explain() const {
    if (names_.empty()) base::fail("libibverbs finds no RDMA device");
    if (faults_.empty()) {
      base::fail("WARPVERBS_DEVICE: there is no device {}; this host has {}",
                 base::quote(wish_.device), fmt::join(names_, ", "));
    }
    base::fail("no RDMA port can be used: {}", fmt::join(faults_, "; "));
  }

 private:
  void look_at(ibv_device& device) {
    const std::string& name = names_.emplace_back(device.name);
    if (!wish_.device.empty() && name != wish_.device) return;
    if (device.transport_type != IBV_TRANSPORT_IB) {
      return faults_.push_back(name + " is neither InfiniBand nor RoCE");
    }
    const bool is_software = name == kDropIn || (name.starts_with("rxe") && wish_.device.empty());
    if (is_software && settings_.path == Path::automatic) {
      return faults_.push_back(name + " is software, which only WARPVERBS_PATH=verbs takes");
    }
    const Owned<ibv_context> context(library_.open_device(&device), library_.close_device);
    ibv_device_attr limits{};
    if (!context || library_.query_device(context.get(), &limits) != 0) {
      return faults_.push_back(
          fmt::format("{} cannot be opened ({}); check /dev/infiniband", name, base::error_text()));
    }
    if (wish_.port > limits.phys_port_cnt) {
      return faults_.push_back(fmt::format("{} has only {} port(s)", name, limits.phys_port_cnt));
    }
    for (int number = 1; number <= limits.phys_port_cnt; ++number) {
      if (number != wish_.port.value_or(number)) continue;
      Candidate candidate;
      candidate.port.device = name;
      candidate.port.number = static_cast<std::uint8_t>(number);
      candidate.place = link::place_of_entry(device.ibdev_path);
      if (const char* fault = examine(context.get(), candidate)) {
        faults_.push_back(fmt::format("{} port {} {}", name, number, fault));
      } else {
        candidates_.push_back(std::move(candidate));
      }
    }
  }

  /// Fills the candidate in. Returns what is wrong with it, or null.
  const char* examine(ibv_context* context, Candidate& candidate) const {
    Port& port = candidate.port;
    ibv_port_attr found{};
    if (!query_port(library_, context, port.number, found)) return "cannot be queried";
    const bool ethernet = found.link_layer == IBV_LINK_LAYER_ETHERNET;
    if (!ethernet && found.state == IBV_PORT_INIT) return "waits for a subnet manager";
    if (found.state != IBV_PORT_ACTIVE) return "is down";
    port.lid = ethernet ? 0 : found.lid;
    port.needs_gid = ethernet || (found.flags & IBV_QPF_GRH_REQUIRED) != 0;
    port.mtu = 128U << found.active_mtu;
    port.max_message = found.max_msg_sz;
    port.traffic_class = static_cast<std::uint8_t>(settings_.dscp << 2);
    port.service_level = static_cast<std::uint8_t>(settings_.priority.value_or(0));
    candidate.rate = rate_of(found);
    if (choose_gid(context, std::min(found.gid_tbl_len, 256), ethernet, candidate)) return nullptr;
    if (wish_.gid_index) return "has no GID at that index";
    return ethernet ? "has no RoCEv2 GID: give its interface an IP address" : "has no GID";
  }

  /// On Ethernet: the one for `Settings::address`, then IPv4, then IPv6, and link-local ones last.
  bool choose_gid(ibv_context* context, int count, bool ethernet, Candidate& candidate) const {
    Port& port = candidate.port;
    std::optional<std::tuple<bool, bool, bool>> best;
    for (int index = 0; index < count; ++index) {
      ibv_gid_entry entry{};
      if (index != wish_.gid_index.value_or(ethernet ? index : 0) ||
          library_.query_gid(context, port.number, index, &entry, 0, sizeof entry) != 0 ||
          (ethernet && !wish_.gid_index && entry.gid_type != IBV_GID_TYPE_ROCE_V2)) {
        continue;
      }
      base::IpAddress gid;
      std::memcpy(gid.bytes.data(), &entry.gid, gid.bytes.size());
      std::array<char, IF_NAMESIZE> interface {};
      if (entry.ndev_ifindex != 0) ::if_indextoname(entry.ndev_ifindex, interface.data());
      const bool named =
          std::ranges::any_of(base::split(settings_.address, ','), [&](std::string_view name) {
            return gid == base::IpAddress::parse(name) || name == interface.data();
          });
      const std::tuple rank(named, !gid.is_link_local(), gid.is_v4());
      if (!gid.is_unicast() || rank <= best) continue;
      best = rank;
      port.gid = gid;
      port.gid_index = static_cast<std::uint8_t>(index);
      port.interface = interface.data();
      candidate.has_address = named;
    }
    return best.has_value();
  }

  const Library& library_;
  const Settings& settings_;
  const Wish wish_;
  std::vector<std::string> names_;
  std::vector<std::string> faults_;
  std::vector<Candidate> candidates_;
};

}  // namespace

Port choose_port(const Library& library, const Settings& settings,
                 const std::function<std::string()>& gpu) {
  const Survey survey(library, settings);
  const std::vector<Candidate>& candidates = survey.candidates();
  if (candidates.empty()) survey.explain();
  if (candidates.size() == 1) return candidates.front().port;

  const std::string bus_id = base::to_lower(gpu());
  const std::string place = link::place_of_bus_id(bus_id, library.sysfs);
  const auto merit = [&place](const Candidate& each) {
    return std::tuple(link::nearness(place, each.place), each.has_address, each.rate);
  };
  const Candidate& best = *std::ranges::max_element(candidates, {}, merit);
  Port port = best.port;
  port.why = !place.empty()     ? "the nearest to the GPU at " + bus_id
             : best.has_address ? "the one with this NIC's address"
                                : "the first of the fastest";
  port.why = fmt::format("{}, of {} that are active", port.why, candidates.size());
  return port;
}

Owned<ibv_context> open_device(const Library& library, const std::string& name) {
  const DeviceList list(library);
  int error = ENODEV;
  for (ibv_device* device : list.devices()) {
    if (name != device->name) continue;
    if (ibv_context* context = library.open_device(device)) return {context, library.close_device};
    error = errno;
  }
  base::fail("cannot open {}: {}", name, base::error_text(error));
}

}  // namespace wv::verbs
