// Every size and count that the library refuses to go past.
#pragma once

#include <cstdint>

namespace wv {

inline constexpr std::uint64_t kMaxMessageSize = std::uint64_t{1} << 31;  ///< As in InfiniBand.
inline constexpr std::uint32_t kMaxSegments = 16;            ///< Entries in a scatter list.
inline constexpr std::uint32_t kMaxInlineSize = 256;         ///< Inline bytes from a CPU thread.
inline constexpr std::uint32_t kMaxDeviceInlineSize = 4096;  ///< Inline bytes from a kernel.
inline constexpr std::uint32_t kMaxBatchSize = 512;          ///< Slots in one reservation.
inline constexpr std::uint32_t kMaxSequenceSteps = 65536;    ///< Steps in a `Sequence`.
inline constexpr std::uint32_t kMaxReduceSize = 4096;        ///< Bytes in an all-reduce.
inline constexpr std::uint32_t kMaxQueueDepth = 65536;       ///< Unfinished operations on a queue.
inline constexpr std::uint32_t kMaxQueues = 16384;           ///< Queues on a NIC.
inline constexpr std::uint32_t kMaxRegions = 1U << 20;       ///< Regions on a NIC.
inline constexpr std::uint32_t kMaxLanes = 16;               ///< Lanes in a NIC.
inline constexpr std::uint32_t kMaxRails = 8;                ///< Interfaces of a NIC.
inline constexpr std::uint32_t kMaxLanesPerGpu = 64;         ///< Over all the NICs of a process.

}  // namespace wv
