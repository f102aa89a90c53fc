#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace wv {

struct GpuInfo {
  int ordinal = 0;
  std::string name;
  std::string pci_bus_id;
  int compute_capability = 0;  ///< 90 for 9.0.
  std::uint64_t memory = 0;    ///< Bytes.
  bool usable = false;         ///< Compute capability 7.5 or later.
};

struct GpuSurvey {
  std::vector<GpuInfo> gpus;
  int driver_version = 0;  ///< 13000 for CUDA 13.0; zero without a driver.
  std::string why_none;    ///< Why no GPU can be used; empty when one can.
};

/// Looks for GPUs. It loads the CUDA driver if there is one, and makes no context.
GpuSurvey survey_gpus();

}  // namespace wv
