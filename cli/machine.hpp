// What this host has, as far as it bears on speed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "warpverbs/gpus.hpp"

namespace wv::cli {

struct Machine {
  std::string host;
  std::string system;          ///< The kernel's release and the architecture.
  std::string cpu;             ///< Empty where Linux gives no model name.
  std::uint32_t cores = 0;     ///< That this process may use.
  std::uint64_t rmem_max = 0;  ///< Zero if it cannot be read.
  GpuSurvey cuda;              ///< `why_none` also covers a build without CUDA.
  bool mps = false;
};

Machine survey_machine();

/// Whether a CUDA MPS daemon has its pipe where this process would look for it.
bool mps_is_running();

/// The same for all processes under one running kernel, whatever their namespaces.
std::string boot_id();

/// The first line of a file, or nothing if it cannot be read.
std::string first_line(const std::filesystem::path& file);

}  // namespace wv::cli
