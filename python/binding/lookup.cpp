// From an array to the span of a region that holds it.
#include <nanobind/stl/optional.h>

#include <bit>
#include <utility>

#include "arguments.hpp"

namespace wv::python {
namespace {

/// Those bytes in a region that holds them all; a writable one if there is a choice.
std::optional<Memory> find_region(NicObject& nic, std::uint64_t address, std::uint64_t size) {
  nic.require_open();
  std::optional<Memory> found;
  for (const auto& [bits, regions] : nic.regions) {
    for (auto at = regions.upper_bound(address); at != regions.begin();) {
      const std::uint64_t offset = address - (--at)->first;
      if (std::cmp_greater(std::bit_width(offset), bits)) break;
      const RegionObject& region = *at->second;
      const Span span = region.span.subspan(offset, size);
      if (!span.valid() || region.is_closed()) continue;
      Handle owner = region.handle();
      if (!owner) continue;
      found = {span, region.remote.subspan(offset, size), std::move(owner), region.writable};
      if (region.writable) return found;
    }
  }
  return found;
}

}  // namespace

std::optional<Memory> look_up(NicObject& nic, nb::handle array, Role role) {
  const std::optional<View> extent = extent_of(array, role);
  return extent ? find_region(nic, extent->address, extent->size) : std::nullopt;
}

void bind_lookup(nb::module_& module) {
  module.def("find_region", &find_region);
  module.def(
      "look_up",
      [](NicObject& nic, nb::handle array, bool is_target) {
        return look_up(nic, array, is_target ? Role::target : Role::source);
      },
      nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace wv::python
