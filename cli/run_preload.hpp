// Where the drop-in is, and which programs the loader will preload it into.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace wv::cli {

/// The drop-in's libraries beside this executable, by paths that `LD_PRELOAD` can hold.
/// Throws `Error` if they are missing.
std::vector<std::string> libraries_to_preload();

/// Why the loader would ignore `LD_PRELOAD` for this file, and what to do about it.
std::optional<std::string> why_not_preloadable(const std::filesystem::path& program);

}  // namespace wv::cli
