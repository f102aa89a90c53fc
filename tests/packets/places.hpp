// Runs a job on CPU threads, or in a kernel with one kind of scope.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "packets/job.hpp"

namespace wv::test {

enum class Place : std::uint8_t { cpu, thread, warp, block, block_of_48 };

inline constexpr std::uint32_t kWorkers = 4;

/// Zeroed. For a kernel it is GPU memory, or pinned if the test reads it too.
std::shared_ptr<void> allocate_for(Place place, std::size_t size, bool is_read_here);

/// Starts `kWorkers` scopes. Calling the result waits for them.
std::function<void()> start_job(Place place, const Job& job);

}  // namespace wv::test
