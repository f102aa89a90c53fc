#include "link/nearness.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "base/text.hpp"

namespace wv::link {
namespace {

constexpr int kMostStackedInterfaces = 8;  // As in Linux.

std::string resolved_place(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored);
}

/// Only PCI devices say, and a virtio or USB interface is below one.
int numa_node_of(std::filesystem::path place) {
  for (; place.has_relative_path(); place = place.parent_path()) {
    if (int node = 0; std::ifstream(place / "numa_node") >> node) return node;
  }
  return -1;
}

// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it.
Nearness interface_nearness(const std::string& gpu, const std::string& entry, int depth) {
  Nearness best = nearness(gpu, place_of_entry(entry));
  std::error_code error;
  for (std::filesystem::directory_iterator each(entry, error), end; each != end && depth != 0;
       each.increment(error)) {
    if (each->path().filename().string().starts_with("lower_")) {
      best = std::max(best, interface_nearness(gpu, each->path(), depth - 1));
    }
  }
  return best;
}

}  // namespace

std::string place_of_entry(const std::string& entry) { return resolved_place(entry + "/device"); }

std::string place_of_bus_id(std::string_view bus_id, const std::string& sysfs) {
  return bus_id.empty() ? "" : resolved_place(sysfs + "/bus/pci/devices/" + base::to_lower(bus_id));
}

Nearness nearness(const std::string& place, const std::string& other) {
  if (place.empty() || other.empty()) return {};
  const std::vector<std::string_view> steps = base::split(place, '/');
  const std::vector<std::string_view> others = base::split(other, '/');
  return {std::ranges::mismatch(steps, others).in1 - steps.begin(),
          numa_node_of(place) == numa_node_of(other)};
}

std::size_t nearest_interface(std::span<const std::string> names, std::string_view gpu_bus_id,
                              const std::string& sysfs) {
  const std::string gpu = place_of_bus_id(gpu_bus_id, sysfs);
  const auto merit = [&](const std::string& name) {
    return interface_nearness(gpu, sysfs + "/class/net/" + name, kMostStackedInterfaces);
  };
  return static_cast<std::size_t>(std::ranges::max_element(names, {}, merit) - names.begin());
}

}  // namespace wv::link
