#include "settings.hpp"

#include "errors.hpp"
#include "warpverbs/error.hpp"

namespace wv::python {

Settings settings_from(const nb::dict& changes) {
  Settings settings = Settings::from_environment();
  try {
    for (const auto& [name, text] : changes) {
      settings.set(nb::str(name).c_str(), nb::str(text).c_str());
    }
    settings.validate();
  } catch (const Error& error) {
    raise(PyExc_ValueError, error.what());
  }
  return settings;
}

double seconds_from(nb::handle time) {
  double seconds = 0;
  if (nb::isinstance<nb::str>(time)) {
    Settings settings;
    try {
      settings.set("timeout", nb::str(time).c_str());
    } catch (const Error& error) {
      raise(PyExc_ValueError, error.what());
    }
    seconds = std::chrono::duration<double>(settings.timeout).count();
  } else if (!nb::try_cast(time, seconds)) {
    if (!nb::hasattr(time, "total_seconds")) {
      raise(PyExc_TypeError, std::string("a timeout is seconds, a timedelta or text, not ") +
                                 nb::inst_name(time).c_str());
    }
    seconds = nb::cast<double>(time.attr("total_seconds")());
  }
  if (!(seconds >= 0)) {
    raise(PyExc_ValueError, std::string("a timeout cannot be ") + nb::repr(time).c_str());
  }
  return seconds;
}

Timeout timeout_from(nb::handle time) {
  return time.is_none() ? Timeout() : Timeout::seconds(seconds_from(time));
}

void bind_settings(nb::module_& module) { module.def("seconds", &seconds_from); }

}  // namespace wv::python
