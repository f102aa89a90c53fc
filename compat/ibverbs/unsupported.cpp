// What the device cannot do, and what only has to exist for other libraries of rdma-core to load.
#include <fcntl.h>
#include <infiniband/verbs.h>

#include <array>
#include <cstdio>

#include "base/file_descriptor.hpp"
#include "ibverbs/call.hpp"

namespace {

template <class T>
T unsupported(T result) {
  errno = EOPNOTSUPP;
  return result;
}

}  // namespace

// Foreign kernels serve no jobs, so the device must not invite their buffers.
WV_EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, uint64_t, size_t, uint64_t, int, int) {
  return unsupported(nullptr);
}

// Objects live in one process.
WV_EXPORT ibv_context* ibv_import_device(int) { return unsupported(nullptr); }
WV_EXPORT ibv_pd* ibv_import_pd(ibv_context*, uint32_t) { return unsupported(nullptr); }
WV_EXPORT ibv_mr* ibv_import_mr(ibv_pd*, uint32_t) { return unsupported(nullptr); }
WV_EXPORT ibv_dm* ibv_import_dm(ibv_context*, uint32_t) { return unsupported(nullptr); }
WV_EXPORT void ibv_unimport_pd(ibv_pd*) {}
WV_EXPORT void ibv_unimport_mr(ibv_mr*) {}
WV_EXPORT void ibv_unimport_dm(ibv_dm*) {}

WV_EXPORT int ibv_set_ece(ibv_qp*, ibv_ece*) { return unsupported(EOPNOTSUPP); }
WV_EXPORT int ibv_query_ece(ibv_qp*, ibv_ece*) { return unsupported(EOPNOTSUPP); }

WV_EXPORT int ibv_resolve_eth_l2_from_gid(ibv_context*, ibv_ah_attr*, uint8_t*, uint16_t*) {
  return unsupported(-EOPNOTSUPP);
}

WV_EXPORT const char* ibv_get_sysfs_path() { return "/sys"; }

/// Returns the length of the file's one line, without its end.
WV_EXPORT int ibv_read_sysfs_file(const char* folder, const char* name, char* text, size_t size) {
  std::array<char, 2 * IBV_SYSFS_PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s/%s", folder, name);
  const wv::base::FileDescriptor file(::open(path.data(), O_RDONLY | O_CLOEXEC));
  ssize_t length = file ? ::read(file.get(), text, size) : -1;
  if (length > 0 && text[length - 1] == '\n') --length;
  if (length < 0 || static_cast<size_t>(length) == size) return -1;
  text[length] = '\0';
  return static_cast<int>(length);
}

// The linker gives these three the names that CMakeLists.txt lists.
WV_EXPORT int wv_unsupported_code() { return unsupported(EOPNOTSUPP); }
WV_EXPORT void* wv_unsupported_pointer() { return unsupported(nullptr); }
WV_EXPORT int wv_unsupported_descriptor() { return unsupported(-1); }

/// Providers read it.
extern "C" {
__attribute__((visibility("default"))) bool verbs_allow_disassociate_destroy = false;
}
