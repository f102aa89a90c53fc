#include "transport/context.hpp"

#include "memory/window_table.hpp"

namespace wv::transport {

memory::Location Context::locate_in_window(std::uint32_t key, std::uint64_t address,
                                           std::uint64_t size, Access wanted) const {
  if (profile.windows == nullptr) return {};
  return profile.windows->locate(regions, key, {protection.domain, profile.number}, address, size,
                                 wanted);
}

bool Context::bind(const memory::Binding& binding) const {
  return profile.windows != nullptr &&
         profile.windows->bind(regions, {protection.domain, profile.number}, binding);
}

bool Context::invalidate(std::uint32_t key) const {
  return profile.windows != nullptr && profile.windows->invalidate(key, protection.domain);
}

bool Context::invalidate_for_peer(std::uint32_t key) const {
  return profile.windows != nullptr &&
         profile.windows->invalidate_for_peer(key, {protection.domain, profile.number});
}

}  // namespace wv::transport
