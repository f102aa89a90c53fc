// Stands in for libcufile, on memory that the CPU can reach. A file's mode says how it behaves: one
// that its owner may execute is refused, and transfers fail on one that its group may execute.
#include <sys/stat.h>
#include <unistd.h>

namespace {

struct Outcome {
  int code;
  int cuda_code;
};
struct Description {
  int type;
  union {
    int descriptor;
    void* handle;
  } file;
  const void* operations;
};

bool has_mode(int descriptor, mode_t bit) {
  struct stat found {};
  return fstat(descriptor, &found) == 0 && (found.st_mode & bit) != 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Outcome cuFileDriverOpen() { return {}; }

Outcome cuFileHandleRegister(void** handle, Description* description) {
  if (description->type != 1 || description->operations != nullptr) return {5022, 0};
  if (has_mode(description->file.descriptor, S_IXUSR)) return {5027, 0};
  *handle = new int(description->file.descriptor);
  return {};
}

void cuFileHandleDeregister(void* handle) { delete static_cast<int*>(handle); }

ssize_t cuFileRead(void* handle, void* base, size_t size, off_t offset, off_t skip) {
  const int file = *static_cast<int*>(handle);
  return has_mode(file, S_IXGRP) ? -5011
                                 : pread(file, static_cast<char*>(base) + skip, size, offset);
}

ssize_t cuFileWrite(void* handle, const void* base, size_t size, off_t offset, off_t skip) {
  return pwrite(*static_cast<int*>(handle), static_cast<const char*>(base) + skip, size, offset);
}
}
// NOLINTEND(readability-identifier-naming)
