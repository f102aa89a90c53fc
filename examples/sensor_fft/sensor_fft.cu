// A kernel reassembles UDP sensor frames and runs an FFT on each. Without nvcc this is C++.
#include <cstdio>
#include <future>
#include <memory>
#include <stdexcept>
#include <string>

#include "pipeline.hpp"
#include "sensor.hpp"
#include "warpverbs/gpus.hpp"

#ifdef __CUDACC__
#include "common/cuda.hpp"
#endif

namespace {

constexpr std::uint32_t kFrames = 32;
constexpr std::uint32_t kMissingPacket = 9 * kParts + 5;

#ifdef __CUDACC__
constexpr unsigned kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    process_frames(wv::PacketReceiver queue, wv::BatchRing results, Workspace* workspace) {
  const auto block = cooperative_groups::this_thread_block();
  Pipeline<cooperative_groups::thread_block>(block, threadIdx.x, kThreads, *workspace, results)
      .run(queue);
}
#endif

void process(wv::PacketReceiver queue, wv::BatchRing results, [[maybe_unused]] wv::RunsOn place) {
#ifdef __CUDACC__
  if (place == wv::RunsOn::gpu) {
    const auto workspace = gpu_memory(sizeof(Workspace));
    process_frames<<<1, kThreads>>>(queue, results, static_cast<Workspace*>(workspace.get()));
    check(cudaGetLastError());
    return sleep_until_end_of(nullptr);
  }
#endif
  const wv::Thread thread;
  Pipeline<wv::Thread>(thread, 0, 1, *std::make_unique<Workspace>(), results).run(queue);
}

/// Prints the next result, and throws unless it is right.
void take_result(const wv::BatchRing& results) {
  const wv::Handoff handoff = results.pop(wv::Thread());
  if (handoff.status != wv::Status::ok) {
    throw std::runtime_error(std::string("no result came: ") + wv::to_string(handoff.status));
  }
  const Result result{static_cast<std::uint32_t>(handoff.note >> 32),
                      static_cast<std::uint32_t>(handoff.note)};
  if (result.peak == Result::kLost) {
    std::printf("frame %2u: lost\n", result.frame);
  } else {
    std::printf("frame %2u: peak in bin %u\n", result.frame, result.peak);
  }
  const bool has_gap = result.frame == kMissingPacket / kParts;
  if (result.peak != (has_gap ? Result::kLost : Sensor::tone_of(result.frame))) {
    throw std::runtime_error("that is not what the sensor sent");
  }
}

void run() {
  const std::string why_no_gpu = wv::survey_gpus().why_none;
  if (!why_no_gpu.empty())
    std::printf("No usable GPU, so a CPU thread will do it: %s\n", why_no_gpu.c_str());
  wv::PacketPortOptions options;
  options.udp = "127.0.0.1:0";
  options.runs_on = why_no_gpu.empty() ? wv::RunsOn::gpu : wv::RunsOn::cpu;
  options.send_queues = 0;
  wv::PacketPort port(options);
  const wv::BatchRing results = port.create_ring(8, options.runs_on, wv::RunsOn::cpu);
  auto processing =
      std::async(std::launch::async, process, port.receiver(), results, options.runs_on);

  const std::string address = port.info().name;
  Sensor sensor(static_cast<std::uint16_t>(std::stoi(address.substr(address.find(':') + 1))));
  std::uint32_t taken = 0;
  for (std::uint32_t frame = 0; frame < kFrames; frame += 2) {
    // Steps of 13 visit the 32 packets of two frames out of order, and then three of them again.
    for (std::uint32_t i = 0; i < 2 * kParts + 3; ++i) {
      const std::uint32_t sequence = frame * kParts + i * 13 % (2 * kParts);
      if (sequence != kMissingPacket) sensor.send(sequence);
    }
    // A frame with a gap is given up only when a later one needs its place.
    for (; taken < frame + 1; ++taken) take_result(results);
  }
  port.close();
  for (; taken < kFrames; ++taken) take_result(results);
  processing.get();
  std::printf("All %u frames are as the sensor sent them.\n", kFrames);
}

}  // namespace

int main() {
  try {
    run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sensor_fft: %s\n", error.what());
    return 1;
  }
}
