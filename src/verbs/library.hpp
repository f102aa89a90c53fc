// libibverbs, loaded at run time, so that the library starts on a machine that has none. Posting
// and polling are inline functions that call through the device's context.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace wv::verbs {

#define WV_VERBS_FUNCTIONS(X) \
  X(get_device_list)          \
  X(free_device_list)         \
  X(open_device)              \
  X(close_device)             \
  X(query_device)             \
  X(query_port)               \
  X(alloc_pd)                 \
  X(dealloc_pd)               \
  X(reg_mr)                   \
  X(dereg_mr)                 \
  X(create_comp_channel)      \
  X(destroy_comp_channel)     \
  X(create_cq)                \
  X(destroy_cq)               \
  X(get_cq_event)             \
  X(ack_cq_events)            \
  X(create_qp)                \
  X(modify_qp)                \
  X(destroy_qp)

/// Owns an object of libibverbs.
template <class Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

/// The bytes that this process may pin, or nothing if there is no limit for it.
std::optional<std::uint64_t> memlock_limit();

/// All that the verbs path asks of the host.
struct Library {
#define WV_DECLARE(name) decltype(&::ibv_##name) name = nullptr;  // NOLINT(*-macro-parentheses)
  WV_VERBS_FUNCTIONS(WV_DECLARE)
#undef WV_DECLARE
  decltype(&::_ibv_query_gid_ex) query_gid = nullptr;
  decltype(&::ibv_reg_dmabuf_mr) reg_dmabuf_mr = nullptr;  ///< Null in an old library.

  std::optional<std::uint64_t> (*memlock)() = &memlock_limit;
  std::string sysfs = "/sys";
};

/// Throws an `Error` that says why it cannot be loaded.
const Library& library();

/// Whether loading it could find a device. It spares most hosts the loading.
bool may_have_devices();

/// NICs opened from now on use `other`, which must outlive them. Null restores the real one.
void substitute(const Library* other);

}  // namespace wv::verbs
