#include "objects.hpp"
#include "settings.hpp"

// NOLINTNEXTLINE(*-identifier-naming, *-unnecessary-value-param)
NB_MODULE(_core, module) {
  using namespace wv::python;
  nb::set_leak_warnings(false);  // Daemon threads and CUDA graphs may hold objects to the end.
  module.attr("version") = WARPVERBS_VERSION;
  bind_errors(module);
  bind_resources(module);
  bind_streams(module);
  bind_settings(module);
  bind_arrays(module);
  bind_memory(module);
  bind_nic(module);
  bind_lookup(module);
  bind_queue(module);
  bind_counter(module);
  bind_sequence(module);
  bind_collectives(module);
  bind_pages(module);
  bind_storage(module);
  bind_packets(module);
}
