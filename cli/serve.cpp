#include "serve.hpp"

#include <fmt/format.h>
#include <sys/resource.h>

#include <csignal>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "warpverbs/storage_target.hpp"

namespace wv::cli {
namespace {

StorageTargetOptions target_options(const GivenFlags& given) {
  StorageTargetOptions options;
  for (const auto& [flag, values] : given) {
    if (flag == "FILE") options.files = values;
    if (flag == "--nqn") options.nqn = base::trim(values.back());
    if (flag == "--listen") options.listen = values.back();
    if (flag == "--allow-host") options.allowed_hosts = values;
  }
  // As typed in "--writable=false", the flag has a value.
  if (const auto flag = given.find("--writable"); flag != given.end()) {
    if (flag->second.back() != "true")
      base::fail("--writable takes no value; give it or leave it out");
    options.writable = true;
  }
  if (options.files.empty()) base::fail("name the files to export, as in `serve data.bin`");
  return options;
}

void serve_files(const GivenFlags& given) {
  const StorageTargetOptions options = target_options(given);
  // The usual soft limit is too low for the most files that a target takes.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  sigset_t stops;
  sigemptyset(&stops);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (signal != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&stops, signal);  // For nohup.
  }
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);

  const StorageTarget target(options);
  for (std::size_t i = 0; i < options.files.size(); ++i) {
    fmt::print(stderr, "warpverbs: namespace {} is {}\n", i + 1, base::quote(options.files[i]));
  }
  fmt::print(stderr, "warpverbs: serving {} at {}, {}, to {}\n", options.nqn, target.address(),
             options.writable ? "writable" : "read-only",
             options.allowed_hosts.empty() ? "any host that can reach it" : "the hosts named");
  int signal = 0;
  // They stay blocked, since `timeout` sends two and the second must not prevent the flush.
  sigwait(&stops, &signal);
  if (const IoResult flushed = target.flush(); !flushed.ok()) {
    base::fail("cannot flush the files, so writes may be lost: {}", base::error_text(flushed.code));
  }
}

}  // namespace

Command serve_command() {
  using Takes = Flag::Takes;
  return {"serve",
          "Export files as namespaces of an NVMe over Fabrics target",
          {{"FILE", Takes::several, "", "Files or block devices, 1 to 1024"},
           {"--nqn", Takes::one, "NAME", "Its name (default: nqn.2026-01.local.warpverbs:storage)"},
           {"--listen", Takes::one, "[HOST][:PORT]",
            "An address or interface (default: 127.0.0.1:4420)"},
           {"--writable", Takes::nothing, "", "Let hosts write (default: read-only)"},
           {"--allow-host", Takes::several, "NQN", "Let in only this host; repeat it for more"}},
          serve_files};
}

}  // namespace wv::cli
