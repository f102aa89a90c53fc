#include "machine.hpp"

#include <sys/utsname.h>

#include <cstdlib>
#include <fstream>

#include "base/system.hpp"
#include "base/text.hpp"

namespace wv::cli {
namespace {

std::string cpu_model() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name"))
      return std::string(base::trim(line.substr(line.find(':') + 1)));
  }
  return {};
}

}  // namespace

Machine survey_machine() {
  Machine machine;
  if (utsname names{}; uname(&names) == 0) {
    machine.host = names.nodename;
    machine.system = std::string(names.sysname) + ' ' + names.release + ' ' + names.machine;
  }
  machine.cpu = cpu_model();
  machine.cores = base::usable_cores();
  std::ifstream("/proc/sys/net/core/rmem_max") >> machine.rmem_max;
  machine.cuda = survey_gpus();
#if !WARPVERBS_HAVE_CUDA
  machine.cuda.why_none = WARPVERBS_NO_CUDA_REASON;
#endif
  machine.mps = mps_is_running();
  return machine;
}

bool mps_is_running() {
  const char* given = std::getenv("CUDA_MPS_PIPE_DIRECTORY");  // NOLINT(concurrency-mt-unsafe)
  const std::filesystem::path folder = given != nullptr ? given : "/tmp/nvidia-mps";
  std::error_code ignored;
  return std::filesystem::exists(folder / "control", ignored);
}

std::string boot_id() { return first_line("/proc/sys/kernel/random/boot_id"); }

std::string first_line(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

}  // namespace wv::cli
