#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "warpverbs/warpverbs.hpp"

using Words = std::vector<std::uint64_t>;

/// Both ranks call one of these with the same number of words. Rank 0 writes its words into
/// rank 1's memory, and each rank returns what its own memory holds afterwards.
Words write_from_kernel(wv::World& world, std::span<const std::uint64_t> words);
Words write_from_cpu(wv::World& world, std::span<const std::uint64_t> words);

/// Empty if the example's kernels can run in this process.
std::string why_no_gpu();
