// The `--json` output of each command. docs/commands.md lists the fields.
#pragma once

#include <span>
#include <string>

#include "info.hpp"
#include "machine.hpp"
#include "perf/result.hpp"

namespace wv::cli {

std::string info_json(const Info& info);
std::string perf_json(const Machine& machine, std::span<const Result> results);

}  // namespace wv::cli
