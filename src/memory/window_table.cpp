#include "memory/window_table.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/system.hpp"

namespace wv::memory {
namespace {

/// Rule: the region must allow windows, and local writes if the window lets peers write.
bool region_permits(const RegionTable& regions, ProtectionDomain domain, const Binding& binding) {
  const Registration* region = regions.find(binding.region);
  const bool writes =
      allows(binding.access, Access::remote_write) || allows(binding.access, Access::remote_atomic);
  return region != nullptr && region->allows_windows &&
         regions.check(binding.region, domain, binding.address, binding.size,
                       writes ? Access::local_write : Access::none) != Reach::denied;
}

}  // namespace

bool WindowTable::Entry::admits(std::uint32_t key, const Accessor& accessor) const {
  return bound() && binding.tag == tag_of(key) && domain == accessor.domain &&
         (type == WindowType::per_domain || queue == accessor.queue);
}

WindowTable::Entry* WindowTable::find(std::uint32_t key) {
  const auto found = entries_.find(index_of(key));
  return found == entries_.end() ? nullptr : &found->second;
}

std::uint32_t WindowTable::add(WindowType type, ProtectionDomain domain) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() >= kMaxWindows) {
    base::fail("a NIC holds at most {} memory windows; bind the same ones again", kMaxWindows);
  }
  for (;;) {
    const std::uint32_t key = base::unpredictable_u32() | kWindowKeyBit;
    const Entry entry{.type = type, .domain = domain, .binding = {.tag = tag_of(key)}};
    if (entries_.emplace(index_of(key), entry).second) return key;
  }
}

void WindowTable::remove(std::uint32_t key) {
  const std::lock_guard lock(mutex_);
  entries_.erase(index_of(key));
}

bool WindowTable::is_bound_to(std::uint32_t region) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(entries_, [region](const auto& each) {
    return each.second.bound() && each.second.binding.region == region;
  });
}

bool WindowTable::bind(const RegionTable& regions, const Accessor& by, const Binding& binding) {
  const std::lock_guard lock(mutex_);
  Entry* entry = find(binding.window);
  if (entry == nullptr || entry->domain != by.domain) return false;
  const bool fits_type = entry->type == WindowType::per_domain
                             ? !binding.zero_based
                             : !entry->bound() && binding.size != 0;
  if (!fits_type || (binding.size != 0 && !region_permits(regions, by.domain, binding))) {
    return false;
  }
  entry->queue = by.queue;
  entry->binding = binding;
  return true;
}

/// Rule: any queue pair of the domain may invalidate a type 2 window, even one that is not bound.
bool WindowTable::invalidate(std::uint32_t key, ProtectionDomain domain) {
  const std::lock_guard lock(mutex_);
  Entry* entry = find(key);
  if (entry == nullptr || entry->type != WindowType::per_queue || entry->domain != domain ||
      entry->binding.tag != tag_of(key)) {
    return false;
  }
  entry->binding.size = 0;
  return true;
}

/// Rule: a peer may not invalidate a window that is bound to another queue pair.
bool WindowTable::invalidate_for_peer(std::uint32_t key, const Accessor& through) {
  const std::lock_guard lock(mutex_);
  Entry* entry = find(key);
  if (entry == nullptr || entry->type != WindowType::per_queue || entry->domain != through.domain ||
      entry->binding.tag != tag_of(key) || (entry->bound() && entry->queue != through.queue)) {
    return false;
  }
  entry->binding.size = 0;
  return true;
}

void WindowTable::release(std::uint32_t queue) {
  const std::lock_guard lock(mutex_);
  for (auto& [index, entry] : entries_) {
    if (entry.type == WindowType::per_queue && entry.queue == queue) entry.binding.size = 0;
  }
}

Location WindowTable::locate(const RegionTable& regions, std::uint32_t key, const Accessor& through,
                             std::uint64_t address, std::uint64_t size, Access wanted) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(index_of(key));
  if (found == entries_.end() || !found->second.admits(key, through)) return {};
  const Binding& binding = found->second.binding;
  const std::uint64_t offset = address - (binding.zero_based ? 0 : binding.address);
  if (!allows(binding.access, wanted) || !lies_within(offset, size, binding.size)) return {};
  return regions.locate(binding.region, through.domain, binding.address + offset, size,
                        Access::none);
}

}  // namespace wv::memory
