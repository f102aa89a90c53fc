// The whole host API. Kernels include warpverbs/device.hpp as well.
#pragma once

#include "warpverbs/address.hpp"
#include "warpverbs/counters.hpp"
#include "warpverbs/error.hpp"
#include "warpverbs/gpus.hpp"
#include "warpverbs/limits.hpp"
#include "warpverbs/nic.hpp"
#include "warpverbs/operation.hpp"
#include "warpverbs/queue.hpp"
#include "warpverbs/queue_info.hpp"
#include "warpverbs/region.hpp"
#include "warpverbs/settings.hpp"
#include "warpverbs/span.hpp"
#include "warpverbs/status.hpp"
#include "warpverbs/timeout.hpp"
#include "warpverbs/window.hpp"
#include "warpverbs/world.hpp"
