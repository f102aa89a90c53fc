#include "verbs/library.hpp"

#include <dlfcn.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "base/fail.hpp"

namespace wv::verbs {
namespace {

constexpr const char* kFile = "libibverbs.so.1";

std::atomic<const Library*> substituted{nullptr};  // NOLINT(*-non-const-global-variables)

template <class Function>
void bind(void* file, const char* name, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(file, name));
  if (function == nullptr) base::fail("{} has no {}; install rdma-core 34 or later", kFile, name);
}

Library load() {
  // Never closed: its providers stay loaded.
  void* file = ::dlopen(kFile, RTLD_NOW | RTLD_LOCAL);
  if (file == nullptr) {
    base::fail("{} was not found; install libibverbs1 and ibverbs-providers", kFile);
  }
  Library loaded;
#define WV_BIND(name) bind(file, "ibv_" #name, loaded.name);
  WV_VERBS_FUNCTIONS(WV_BIND)
#undef WV_BIND
  bind(file, "_ibv_query_gid_ex", loaded.query_gid);
  loaded.reg_dmabuf_mr =
      reinterpret_cast<decltype(loaded.reg_dmabuf_mr)>(::dlsym(file, "ibv_reg_dmabuf_mr"));
  return loaded;
}

/// The capability lifts the limit only in the first user namespace, whose inode is fixed.
bool may_pin_freely() {
  constexpr ino_t kFirstUserNamespace = 0xeffffffd;
  struct stat space {};
  if (::stat("/proc/self/ns/user", &space) == 0 && space.st_ino != kFirstUserNamespace)
    return false;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & 1U << CAP_IPC_LOCK) != 0;
}

}  // namespace

std::optional<std::uint64_t> memlock_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
      may_pin_freely()) {
    return std::nullopt;
  }
  return limit.rlim_cur;
}

const Library& library() {
  if (const Library* other = substituted.load()) return *other;
  static const Library loaded = load();
  return loaded;
}

bool may_have_devices() {
  return substituted.load() != nullptr || ::access("/sys/class/infiniband", F_OK) == 0;
}

void substitute(const Library* other) { substituted.store(other); }

}  // namespace wv::verbs
