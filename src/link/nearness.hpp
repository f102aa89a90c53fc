// How near a network device is to a GPU on PCIe.
#pragma once

#include <compare>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace wv::link {

/// Greater is nearer: more bridges in common, and then one NUMA node.
struct Nearness {
  std::ptrdiff_t shared_steps = 0;
  bool same_node = false;

  auto operator<=>(const Nearness&) const = default;
};

/// A place is a device's folder under /sys/devices, or empty if it is unknown. This is the place of
/// the device behind an entry of /sys/class.
std::string place_of_entry(const std::string& entry);

/// The same for a PCI address such as "0000:1B:00.0", in either letter case.
std::string place_of_bus_id(std::string_view bus_id, const std::string& sysfs);

/// The least there is if either place is unknown.
Nearness nearness(const std::string& place, const std::string& other);

/// The index of the interface that is nearest the GPU: the first on a tie, and 0 if nothing is
/// known. A VLAN or a bond is as near as the nearest interface under it.
std::size_t nearest_interface(std::span<const std::string> names, std::string_view gpu_bus_id,
                              const std::string& sysfs = "/sys");

}  // namespace wv::link
