#pragma once

#include <nanobind/nanobind.h>

#include "warpverbs/settings.hpp"
#include "warpverbs/timeout.hpp"

namespace wv::python {

/// The environment's, with changes as text. A bad change raises `ValueError`.
Settings settings_from(const nanobind::dict& changes);

/// From seconds, a timedelta, or text such as "250 ms".
double seconds_from(nanobind::handle time);
/// The same, or None.
Timeout timeout_from(nanobind::handle time);

void bind_settings(nanobind::module_& module);

}  // namespace wv::python
