// The names of enumerators, and the rates. Programs match these words, so they are libibverbs's.
#include <infiniband/verbs.h>

#include <algorithm>
#include <array>

#include "ibverbs/call.hpp"

namespace {

template <std::size_t kSize>
const char* name_in(const std::array<const char*, kSize>& names, int index) {
  return index >= 0 && static_cast<std::size_t>(index) < kSize ? names[index] : "unknown";
}

struct Rate {
  int multiple;  ///< Of 2.5 Gb/s, or -1.
  int megabits;
};

/// By `ibv_rate`.
constexpr auto kRates = std::to_array<Rate>(
    {{-1, -1},     {-1, -1},      {1, 2500},     {4, 10000},    {12, 30000},
     {2, 5000},    {8, 20000},    {16, 40000},   {24, 60000},   {32, 80000},
     {48, 120000}, {-1, 14062},   {-1, 56250},   {-1, 112500},  {-1, 168750},
     {-1, 25781},  {-1, 103125},  {-1, 206250},  {-1, 309375},  {11, 28125},
     {20, 53125},  {160, 425000}, {240, 637500}, {320, 850000}, {480, 1275000}});

Rate rate_of(unsigned rate) { return kRates[rate < kRates.size() ? rate : 0]; }

ibv_rate rate_with(int Rate::*field, int value) {
  const auto* found = std::ranges::find(kRates, value, field);
  return found == kRates.end() ? IBV_RATE_MAX : static_cast<ibv_rate>(found - kRates.begin());
}

}  // namespace

WV_EXPORT int ibv_rate_to_mult(ibv_rate rate) { return rate_of(rate).multiple; }
WV_EXPORT int ibv_rate_to_mbps(ibv_rate rate) { return rate_of(rate).megabits; }
WV_EXPORT ibv_rate mult_to_ibv_rate(int mult) { return rate_with(&Rate::multiple, mult); }
WV_EXPORT ibv_rate mbps_to_ibv_rate(int mbps) { return rate_with(&Rate::megabits, mbps); }

WV_EXPORT const char* ibv_node_type_str(ibv_node_type node_type) {
  static constexpr std::array kNames{"unknown",           "InfiniBand channel adapter",
                                     "InfiniBand switch", "InfiniBand router",
                                     "iWARP NIC",         "usNIC",
                                     "usNIC UDP",         "unspecified"};
  return name_in(kNames, node_type);
}

WV_EXPORT const char* ibv_port_state_str(ibv_port_state port_state) {
  static constexpr std::array kNames{"no state change (NOP)", "down", "init", "armed", "active",
                                     "active defer"};
  return name_in(kNames, port_state);
}

WV_EXPORT const char* ibv_event_type_str(ibv_event_type event) {
  static constexpr std::array kNames{"CQ error",
                                     "local work queue catastrophic error",
                                     "invalid request local work queue error",
                                     "local access violation work queue error",
                                     "communication established",
                                     "send queue drained",
                                     "path migrated",
                                     "path migration request error",
                                     "local catastrophic error",
                                     "port active",
                                     "port error",
                                     "LID change",
                                     "P_Key change",
                                     "SM change",
                                     "SRQ catastrophic error",
                                     "SRQ limit reached",
                                     "last WQE reached",
                                     "client reregistration",
                                     "GID table change",
                                     "WQ fatal"};
  return name_in(kNames, event);
}

WV_EXPORT const char* ibv_wc_status_str(ibv_wc_status status) {
  static constexpr std::array kNames{"success",
                                     "local length error",
                                     "local QP operation error",
                                     "local EE context operation error",
                                     "local protection error",
                                     "Work Request Flushed Error",
                                     "memory management operation error",
                                     "bad response error",
                                     "local access error",
                                     "remote invalid request error",
                                     "remote access error",
                                     "remote operation error",
                                     "transport retry counter exceeded",
                                     "RNR retry counter exceeded",
                                     "local RDD violation error",
                                     "remote invalid RD request",
                                     "aborted error",
                                     "invalid EE context number",
                                     "invalid EE context state",
                                     "fatal error",
                                     "response timeout error",
                                     "general error",
                                     "TM error",
                                     "TM software rendezvous"};
  return name_in(kNames, status);
}
