// The files that the kernel would have for the device wv0. Nothing here allocates or locks, unless
// a file's text or a folder's names have to come from libibverbs.
#pragma once

#include <array>
#include <cstddef>

namespace wv::overlay {

enum class Kind {
  none,    ///< Not ours: the real file system answers.
  shared,  ///< A folder that real devices appear in too, if there are any.
  folder,
  file,
  device,
};

/// A path, a name or a file's contents, ended by a null character.
using Text = std::array<char, 128>;

struct Node {
  Kind kind = Kind::none;
  Text path{};  ///< With no dots, and no repeated or trailing slashes.
};

/// Only absolute paths can be ours. `path` may be null.
Node find(const char* path);

/// False if the device cannot be opened.
bool read(const Node& file, Text& contents);

/// The name of the folder's child number `index`, and its kind; `Kind::none` past the last.
Kind child(const Node& folder, std::size_t index, Text& name);

}  // namespace wv::overlay
