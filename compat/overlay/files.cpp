// The calls that take a path. Each leaves any path but ours untouched.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "overlay/hook.hpp"
#include "overlay/tree.hpp"

namespace wv::overlay {
namespace {

constexpr const char* kNullDevice = "/dev/null";

// A real file of the same kind and with the same rights, for the kernel to describe.
const char* stand_in(const char* path) {
  switch (find(path).kind) {
    case Kind::shared:
    case Kind::folder:
      return "/proc";
    case Kind::file:
      return "/proc/version";
    case Kind::device:
      return kNullDevice;
    default:
      return path;
  }
}

int fail(int error) {
  errno = error;
  return -1;
}

int open_file(const Node& node, int flags) {
  if ((flags & O_DIRECTORY) != 0) return fail(ENOTDIR);
  if ((flags & O_ACCMODE) != O_RDONLY) return fail(EACCES);
  Text text{};
  if (!read(node, text)) return fail(ENODEV);
  const std::size_t size = std::strlen(text.data()) + 1;
  text[size - 1] = '\n';
  const int file = ::memfd_create("wv0", (flags & O_CLOEXEC) != 0 ? MFD_CLOEXEC : 0);
  if (file < 0 || ::pwrite(file, text.data(), size, 0) == static_cast<ssize_t>(size)) return file;
  ::close(file);
  return fail(EIO);
}

template <class Open>
int open_path(const char* path, int flags, Open next) {
  const Node node = find(path);
  if (node.kind == Kind::file) return open_file(node, flags);
  return next(node.kind == Kind::device ? kNullDevice : path);
}

FILE* open_stream(const char* path, const char* mode, FILE* (*next)(const char*, const char*)) {
  const Node node = find(path);
  if (node.kind != Kind::file) return next(node.kind == Kind::device ? kNullDevice : path, mode);
  const bool writes = *mode != 'r' || std::strchr(mode, '+') != nullptr;
  const int file = open_file(node, (writes ? O_RDWR : O_RDONLY) | O_CLOEXEC);
  FILE* stream = file < 0 ? nullptr : ::fdopen(file, "r");
  if (file >= 0 && stream == nullptr) ::close(file);
  return stream;
}

// The mode is there only if the flags can create a file.
mode_t mode_of(int flags, va_list rest) {
  return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

char* give_path(const Node& node, char* resolved) {
  if (resolved == nullptr) return ::strdup(node.path.data());
  std::memcpy(resolved, node.path.data(), std::strlen(node.path.data()) + 1);
  return resolved;
}

}  // namespace

// The names and the variable arguments are the C library's.
// NOLINTBEGIN(*-reserved-identifier,*-identifier-naming,*-macro-parentheses,*-variadic-functions)

#define WV_OPEN(name, parameters, ...)                                                           \
  WV_HOOK(int, name, parameters) {                                                               \
    va_list rest;                                                                                \
    va_start(rest, flags);                                                                       \
    const mode_t mode = mode_of(flags, rest);                                                    \
    va_end(rest);                                                                                \
    return open_path(path, flags, [&](const char* real) { return next_##name()(__VA_ARGS__); }); \
  }
WV_OPEN(open, (const char* path, int flags, ...), real, flags, mode)
WV_OPEN(open64, (const char* path, int flags, ...), real, flags, mode)
WV_OPEN(openat, (int folder, const char* path, int flags, ...), folder, real, flags, mode)
WV_OPEN(openat64, (int folder, const char* path, int flags, ...), folder, real, flags, mode)

// What _FORTIFY_SOURCE turns them into.
#define WV_CHECKED_OPEN(name, parameters, ...)                                                   \
  WV_HOOK(int, name, parameters) {                                                               \
    return open_path(path, flags, [&](const char* real) { return next_##name()(__VA_ARGS__); }); \
  }
WV_CHECKED_OPEN(__open_2, (const char* path, int flags), real, flags)
WV_CHECKED_OPEN(__open64_2, (const char* path, int flags), real, flags)
WV_CHECKED_OPEN(__openat_2, (int folder, const char* path, int flags), folder, real, flags)
WV_CHECKED_OPEN(__openat64_2, (int folder, const char* path, int flags), folder, real, flags)

WV_HOOK(FILE*, fopen, (const char* path, const char* mode)) {
  return open_stream(path, mode, next_fopen());
}
WV_HOOK(FILE*, fopen64, (const char* path, const char* mode)) {
  return open_stream(path, mode, next_fopen64());
}

#define WV_DESCRIBE(result, name, parameters, ...) \
  WV_HOOK(result, name, parameters) {              \
    path = stand_in(path);                         \
    return next_##name()(__VA_ARGS__);             \
  }
WV_DESCRIBE(int, stat, (const char* path, void* out), path, out)
WV_DESCRIBE(int, stat64, (const char* path, void* out), path, out)
WV_DESCRIBE(int, lstat, (const char* path, void* out), path, out)
WV_DESCRIBE(int, lstat64, (const char* path, void* out), path, out)
WV_DESCRIBE(int, fstatat, (int at, const char* path, void* out, int flags), at, path, out, flags)
WV_DESCRIBE(int, fstatat64, (int at, const char* path, void* out, int flags), at, path, out, flags)
WV_DESCRIBE(int, statx, (int at, const char* path, int flags, unsigned mask, void* out), at, path,
            flags, mask, out)
WV_DESCRIBE(int, access, (const char* path, int mode), path, mode)
WV_DESCRIBE(int, eaccess, (const char* path, int mode), path, mode)
WV_DESCRIBE(int, euidaccess, (const char* path, int mode), path, mode)
WV_DESCRIBE(int, faccessat, (int at, const char* path, int mode, int flags), at, path, mode, flags)
WV_DESCRIBE(ssize_t, readlink, (const char* path, char* out, size_t size), path, out, size)
WV_DESCRIBE(ssize_t, getxattr, (const char* path, const char* key, void* out, size_t size), path,
            key, out, size)
WV_DESCRIBE(ssize_t, lgetxattr, (const char* path, const char* key, void* out, size_t size), path,
            key, out, size)

// Programs built before glibc 2.33, as Python wheels are, call these. Later versions of glibc may
// hide them from dlsym, and have fstatat in their place.
#define WV_OLD_STAT(name, flags)                                                   \
  WV_HOOK(int, name, (int version, const char* path, void* out)) {                 \
    if (next_##name() == nullptr) return hook_fstatat(AT_FDCWD, path, out, flags); \
    return next_##name()(version, stand_in(path), out);                            \
  }
WV_OLD_STAT(__xstat, 0)
WV_OLD_STAT(__xstat64, 0)
WV_OLD_STAT(__lxstat, AT_SYMLINK_NOFOLLOW)
WV_OLD_STAT(__lxstat64, AT_SYMLINK_NOFOLLOW)

WV_HOOK(char*, canonicalize_file_name, (const char* path)) {
  const Node node = find(path);
  return node.kind == Kind::none ? next_canonicalize_file_name()(path) : give_path(node, nullptr);
}
WV_HOOK(char*, realpath, (const char* path, char* resolved)) {
  // dlsym may give the oldest realpath, which cannot allocate.
  if (resolved == nullptr) return hook_canonicalize_file_name(path);
  const Node node = find(path);
  return node.kind == Kind::none ? next_realpath()(path, resolved) : give_path(node, resolved);
}
WV_HOOK(char*, __realpath_chk, (const char* path, char* resolved, size_t size)) {
  const Node node = find(path);
  if (node.kind != Kind::none && size >= node.path.size()) return give_path(node, resolved);
  return next___realpath_chk()(path, resolved, size);
}

// NOLINTEND(*-reserved-identifier,*-identifier-naming,*-macro-parentheses,*-variadic-functions)

}  // namespace wv::overlay
