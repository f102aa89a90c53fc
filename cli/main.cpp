// The `warpverbs` command: its flags, and its one way of reporting an error.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>

#include "command.hpp"
#include "info.hpp"
#include "json.hpp"
#if WARPVERBS_HAVE_PACKETS
#include "packets/command.hpp"
#endif
#include "perf/perf.hpp"
#include "run.hpp"
#include "serve.hpp"
#include "sim/flags.hpp"
#include "stat/stat.hpp"
#include "warpverbs/error.hpp"

namespace wv::cli {
namespace {

constexpr int kUsageError = 2;

/// Values stay text here, so that the project's own parsers judge them and word the errors.
CLI::Option* add_text(CLI::App& command, const char* flag, PerfFlags::Text& text, const char* form,
                      const char* help) {
  return command
      .add_option_function<std::string>(
          flag, [&text](const std::string& value) { text = value; }, help)
      ->type_name(form);
}

void add_perf_flags(CLI::App& perf, PerfFlags& flags) {
  add_text(perf, "TEST", flags.test, "",
           "write-bw, read-bw, send-bw, write-lat, read-lat, send-lat, atomic-lat, storage-read, "
           "storage-write or storage-random");
  add_text(perf, "--preset", flags.preset, "gpunetio",
           "2,048 iterations of 512 writes, 64 B to 4 KiB, 1 and 4 queues, kernel beside CPU");
  add_text(perf, "--from", flags.from, "cpu|kernel|stream",
           "Who posts; several with commas (default: kernel if a GPU is usable)");
  add_text(perf, "--memory", flags.memory, "host|gpu",
           "Where the data is (default: gpu unless only the CPU posts)");
  add_text(perf, "--path", flags.path, "auto|roce|verbs|local", "The way that the data takes");
  add_text(
      perf, "--size", flags.size, "SIZES",
      "1 B to 2 GiB: 4k, a list 64,4KiB or a doubling range 64-4096 (default: 4k; 8 for -lat)");
  add_text(perf, "--queues", flags.queues, "COUNTS", "1 to 64, a list or a range (default: 1)");
  add_text(perf, "--iterations", flags.iterations, "N",
           "1 to 10000000 (default: 512; 10000 for -lat; fewer for long messages)");
  add_text(perf, "--batch", flags.batch, "N",
           "Operations in an iteration of a -bw test, 1 to 65536 (default: 512)");
  add_text(perf, "--depth", flags.depth, "N", "Of each queue, 1 to 65536 (default: 1024)");
  add_text(perf, "--signal", flags.signal, "none|add|set", "A signal with each write");
  add_text(perf, "--scope", flags.scope, "thread|warp|block", "Who makes each call in a kernel");
  add_text(perf, "--post", flags.post, "single|reserved",
           "The library picks each slot, or the kernel reserves runs and commits them");
  add_text(perf, "--warps", flags.warps, "N", "That post to each queue, 1 to 16");
  add_text(perf, "--run", flags.run, "N", "Slots in a reservation, 1 to 512");
  perf.add_flag("--verify", flags.verify, "Check every byte at both ends");
  perf.add_flag("--json", flags.json, "Print JSON in place of the table");
  add_text(perf, "--listen", flags.listen, "[HOST][:PORT]",
           "Be the target of one --connect (default: on loopback)")
      ->expected(0, 1);
  add_text(perf, "--connect", flags.connect, "HOST[:PORT]", "Run the test against a --listen");
  add_text(perf, "--file", flags.file, "PATH",
           "Storage: a file to read, or a folder for a temporary one (default: TMPDIR)");
  add_text(perf, "--file-size", flags.file_size, "SIZE",
           "Storage: the bytes of one pass, up to 1 TiB (default: 1 GiB)");
  perf.add_flag("--direct", flags.direct, "Storage: go round the page cache");
  add_text(perf, "--route", flags.route, "auto|cufile|io_uring|threads",
           "Storage: the way to a local file");
  add_text(perf, "--target", flags.target, "HOST[:PORT]|self",
           "Storage: an NVMe over Fabrics target; self serves the file on loopback");
  add_text(perf, "--nqn", flags.nqn, "NAME", "Storage: the target's subsystem");
  add_text(perf, "--namespace", flags.namespace_id, "N", "Storage: its namespace (default: 1)");
}

void add_stat_flags(CLI::App& stat, StatFlags& flags) {
  add_text(stat, "PID", flags.pid, "", "A process of yours (default: list them)");
  add_text(stat, "--interval", flags.interval, "TIME",
           "Report this often until the process ends, 10ms to 24h (default: once, over 1s)");
  add_text(stat, "--count", flags.count, "N", "Stop after this many reports, 1 to 1000000000");
  add_text(stat, "--timeout", flags.timeout, "TIME",
           "How long a process has to answer, 10ms to 24h (default: 5s)");
  stat.add_flag("--json", flags.json, "Print a line of JSON for each report");
  stat.add_flag("--prometheus", flags.prometheus,
                "Print totals as Prometheus text; without a PID, of all your processes");
}

CLI::App* add_command(CLI::App& app, const Command& command) {
  CLI::App* added = app.add_subcommand(command.name, command.help);
  for (const Flag& flag : command.flags) {
    if (flag.takes == Flag::Takes::nothing) {
      added->add_flag(flag.name)->description(flag.help);
      continue;
    }
    CLI::Option* option =
        added->add_option(flag.name)->description(flag.help)->type_name(flag.form);
    if (flag.takes == Flag::Takes::several) {
      option->take_all();
      if (option->get_positional()) option->expected(1, -1)->allow_extra_args();
    }
  }
  return added;
}

GivenFlags flags_given(const CLI::App& parsed, const Command& command) {
  GivenFlags given;
  for (const Flag& flag : command.flags) {
    const CLI::Option* option = parsed.get_option(flag.name);
    if (option->count() > 0) given[flag.name] = option->results();
  }
  return given;
}

/// The program and its arguments in `run [--] PROGRAM...`, which must reach it untouched.
char** command_to_run(int argc, char** argv) {
  if (argc < 3 || std::string_view(argv[1]) != "run") return nullptr;
  if (std::string_view(argv[2]) == "--") return argc > 3 ? &argv[3] : nullptr;
  return argv[2][0] != '-' ? &argv[2] : nullptr;
}

/// The parser would take the next word for the value, as after `--nqn=$UNSET`.
void refuse_empty_values(std::span<char*> words) {
  for (const std::string_view word : words) {
    if (word == "--") return;
    if (word.starts_with("--") && word.find('=') == word.size() - 1) {
      throw CLI::RequiredError(fmt::format("A value after {}", word));
    }
  }
}

int run(int argc, char** argv) {
  if (char** command = command_to_run(argc, argv)) return run_program(command);

  CLI::App app("RDMA from CUDA kernels and CPU threads, over RoCEv2 on any IP network",
               "warpverbs");
  app.set_version_flag("--version", "warpverbs " WARPVERBS_VERSION);
  app.require_subcommand(0, 1);

  bool info_as_json = false;
  CLI::App* info =
      app.add_subcommand("info", "Show GPUs, interfaces, the path and how to go faster");
  info->add_flag("--json", info_as_json, "Print JSON");

  PerfFlags flags;
  CLI::App* perf = app.add_subcommand("perf", "Measure bandwidth or latency");
  add_perf_flags(*perf, flags);

  StatFlags stat_flags;
  CLI::App* stat = app.add_subcommand("stat", "Show the queues and waits of a running process");
  add_stat_flags(*stat, stat_flags);

  SimFlags sim_flags;
  CLI::App* sim = app.add_subcommand("sim", "Run the transport on a simulated fabric");
  for (const SimFlag& flag : kSimFlags) {
    add_text(*sim, flag.name, sim_flags.*flag.text, flag.form, flag.help);
  }
  sim->add_flag("--json", sim_flags.json, "Print JSON in place of the table");

#if WARPVERBS_HAVE_PACKETS
  const Command packets = packets_command();
  CLI::App* packets_app = add_command(app, packets);
#endif

  const Command serve = serve_command();
  CLI::App* serve_app = add_command(app, serve);

  CLI::App* launch = app.add_subcommand("run", "Run a verbs program on the software NIC, wv0");
  launch->footer("As in: warpverbs run -- ibv_devinfo -v");

  try {
    refuse_empty_values(std::span(argv, static_cast<std::size_t>(argc)));
    app.parse(argc, argv);
    if (launch->parsed()) throw CLI::RequiredError("A program, as in `run -- ibv_devinfo`,");
    if (app.get_subcommands().empty())
      throw CLI::RequiredError("A command, such as info, perf or run,");
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    fmt::print(stderr, "warpverbs: {}; see --help\n", error.what());
    return kUsageError;
  }
  if (info->parsed()) {
    const Info found = gather_info();
    fmt::print("{}", info_as_json ? info_json(found) : format_info(found));
  } else if (stat->parsed()) {
    run_stat(stat_flags);
#if WARPVERBS_HAVE_PACKETS
  } else if (packets_app->parsed()) {
    packets.run(flags_given(*packets_app, packets));
#endif
  } else if (serve_app->parsed()) {
    serve.run(flags_given(*serve_app, serve));
  } else if (sim->parsed()) {
    run_sim(sim_flags);
  } else {
    if (perf->count("--listen") > 0) flags.listen = flags.listen.value_or("");
    run_perf(flags);
  }
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace wv::cli

int main(int argc, char** argv) {
  try {
    return wv::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "warpverbs: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
