// The three forms of a finished study. docs/sim.md defines the figures.
#pragma once

#include <string>

#include "sim/study.hpp"

namespace wv::cli::simulator {

/// One line on the traffic and the links.
std::string headline(const Study& study);

std::string format_table(const Study& study);
std::string format_json(const Study& study);
std::string format_svg(const Study& study);

}  // namespace wv::cli::simulator
