#include "run.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "link/interfaces.hpp"
#include "run_preload.hpp"
#include "warpverbs/settings.hpp"

namespace wv::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

std::string variable(const char* name, const char* otherwise = "") {
  const char* value = ::secure_getenv(name);
  return value != nullptr ? value : otherwise;
}

void set_variable(const char* name, const std::string& value) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): this process has one thread.
  if (::setenv(name, value.c_str(), 1) != 0) {
    base::fail("cannot set {}: {}", name, base::error_text());
  }
}

void set_default(const char* name, const char* value) { set_variable(name, variable(name, value)); }

void set_default_option(const char* name, const std::string& option, const char* value) {
  const std::string others = variable(name);
  if (others.find(option) != std::string::npos) return;
  set_variable(name, option + '=' + value + (others.empty() ? "" : ":" + others));
}

void prepare_environment() {
  // The user's come first: a sanitizer's runtime must, and a tracer wraps what follows it.
  std::string preload = variable("LD_PRELOAD");
  for (const std::string& library : libraries_to_preload()) {
    const auto present = base::split(preload, ':');
    if (std::ranges::find(present, library) != present.end()) continue;
    preload += (preload.empty() ? "" : ":") + library;
  }
  set_variable("LD_PRELOAD", preload);

  // Otherwise any preloaded library aborts a program built with gcc's AddressSanitizer.
  set_default_option("ASAN_OPTIONS", "verify_asan_link_order", "0");
  // ThreadSanitizer sees the NIC's copies but not its atomics, and would take each for a race.
  set_default_option("TSAN_OPTIONS", "ignore_noninstrumented_modules", "1");
  // NCCL's kernels do not move data for the NIC, so NCCL must stage through host memory.
  set_default("NCCL_NET_GDR_LEVEL", "LOC");
  // NCCL 2.28 crashes while it looks for GPU-initiated networking on any device but NVIDIA's own.
  set_default("NCCL_GIN_TYPE", "0");
  // Open MPI uses UCX only on devices called mlx*. The second name is a synonym of the first.
  if (variable("OMPI_MCA_pml_ucx_devices").empty()) {
    set_default("OMPI_MCA_opal_common_ucx_devices", "any");
  }
}

// The file that execvp will choose, if there is one.
std::optional<fs::path> find_program(std::string_view name) {
  const auto runnable = [](const fs::path& path) {
    std::error_code error;
    return fs::is_regular_file(path, error) && ::access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string_view::npos) {
    return runnable(name) ? std::optional<fs::path>(name) : std::nullopt;
  }
  const std::string folders = variable("PATH", "/bin:/usr/bin") + ':';
  for (std::size_t at = 0; at < folders.size(); at = folders.find(':', at) + 1) {
    fs::path path = fs::path(folders.substr(at, folders.find(':', at) - at)) / name;
    if (runnable(path)) return path;
  }
  return std::nullopt;
}

int refuse(std::string_view name, std::string_view why, int status) {
  fmt::print(stderr, "warpverbs: cannot run {}: {}\n", base::quote(name), why);
  return status;
}

}  // namespace

int run_program(char* const* command) {
  // Inside the program, a bad setting could only show as a failed verb.
  const Settings settings = Settings::from_environment();
  if (!settings.address.empty()) link::find_interface(settings.address);

  const std::string_view name = command[0];
  const auto program = find_program(name);
  if (const auto why = program ? why_not_preloadable(*program) : std::nullopt) {
    return refuse(name, *why, kCannotRun);
  }
  prepare_environment();
  ::execvp(command[0], command);

  if (errno != ENOENT) return refuse(name, base::error_text(), kCannotRun);
  if (program) return refuse(name, "its interpreter was not found", kNotFound);
  const bool searched = name.find('/') == std::string_view::npos;
  return refuse(name, searched ? "it was not found in PATH" : "it was not found", kNotFound);
}

}  // namespace wv::cli
