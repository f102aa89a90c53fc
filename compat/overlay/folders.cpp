// Listing our folders. Each is a real DIR, so that every call accepts it, with a note on the side.
#include <dirent.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "overlay/hook.hpp"
#include "overlay/tree.hpp"

namespace wv::overlay {
namespace {

static_assert(sizeof(dirent) == sizeof(dirent64));

struct Listing {
  std::atomic<DIR*> stream;
  Node folder;
  bool is_real = false;  ///< The stream's own entries come first; otherwise it is a stand-in.
  std::size_t position = 0;
  dirent entry{};
};

constexpr std::size_t kMaxListings = 32;
constinit std::array<Listing, kMaxListings> listings{};

Listing* listing_of(const DIR* stream) {
  for (Listing& listing : listings) {
    if (stream != nullptr && listing.stream.load() == stream) return &listing;
  }
  return nullptr;
}

dirent* read_entry(DIR* stream, dirent* (*next)(DIR*)) {
  Listing* listing = listing_of(stream);
  if (listing == nullptr) return next(stream);
  if (dirent* real = listing->is_real ? next(stream) : nullptr) return real;

  const int before = errno;  // Callers tell the end from a failure by it.
  Text name{};
  const Kind kind = child(listing->folder, listing->position, name);
  errno = before;
  if (kind == Kind::none) return nullptr;
  dirent& entry = listing->entry;
  entry.d_ino = ++listing->position;
  entry.d_reclen = sizeof entry;
  entry.d_type = kind == Kind::folder ? DT_DIR : kind == Kind::file ? DT_REG : DT_CHR;
  std::memcpy(entry.d_name, name.data(), name.size());
  return &entry;
}

}  // namespace

WV_HOOK(int, closedir, (DIR * stream)) {
  if (Listing* listing = listing_of(stream)) listing->stream.store(nullptr);
  return next_closedir()(stream);
}

WV_HOOK(DIR*, opendir, (const char* path)) {
  const Node node = find(path);
  if (node.kind == Kind::none) return next_opendir()(path);
  if (node.kind == Kind::file || node.kind == Kind::device) {
    errno = ENOTDIR;
    return nullptr;
  }
  DIR* real = node.kind == Kind::shared ? next_opendir()(path) : nullptr;
  DIR* stream = real != nullptr ? real : next_opendir()("/proc");
  if (stream == nullptr) return nullptr;
  for (Listing& listing : listings) {
    if (DIR* unused = nullptr; listing.stream.compare_exchange_strong(unused, stream)) {
      listing.folder = node;
      listing.is_real = real != nullptr;
      listing.position = 0;
      return stream;
    }
  }
  next_closedir()(stream);
  errno = EMFILE;
  return nullptr;
}

WV_HOOK(dirent*, readdir, (DIR * stream)) { return read_entry(stream, next_readdir()); }
WV_HOOK(dirent*, readdir64, (DIR * stream)) { return read_entry(stream, next_readdir64()); }

WV_HOOK(void, rewinddir, (DIR * stream)) {
  if (Listing* listing = listing_of(stream)) listing->position = 0;
  next_rewinddir()(stream);
}

}  // namespace wv::overlay
