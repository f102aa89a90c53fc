// The `--json` output of each command. docs/commands.md and docs/stat.md list the fields.
#pragma once

#include <span>
#include <string>

#include "info.hpp"
#include "machine.hpp"
#include "perf/result.hpp"
#include "perf/storage.hpp"
#include "stat/processes.hpp"

namespace wv::cli {

std::string info_json(const Info& info);
std::string perf_json(const Machine& machine, std::span<const Result> results);
std::string perf_json(const Machine& machine, std::span<const StorageResult> results);
std::string processes_json(std::span<const ProcessEntry> processes);
/// One line.
std::string stat_json(const ProcessSample& before, const ProcessSample& after);

}  // namespace wv::cli
