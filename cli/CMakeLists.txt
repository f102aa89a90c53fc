find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(warpverbs_cli
  info.cpp json.cpp machine.cpp main.cpp
  perf/buffers.cpp perf/case.cpp perf/cpu_driver.cpp perf/measure.cpp perf/perf.cpp perf/plan.cpp
  perf/result.cpp perf/storage.cpp run.cpp run_preload.cpp serve.cpp
  stat/processes.cpp stat/prometheus.cpp stat/report.cpp stat/stat.cpp stat/table.cpp)
set_target_properties(warpverbs_cli PROPERTIES OUTPUT_NAME warpverbs)
target_include_directories(warpverbs_cli PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(warpverbs_cli PRIVATE WARPVERBS_VERSION="${PROJECT_VERSION}")
target_link_libraries(warpverbs_cli PRIVATE wv_world CLI11::CLI11 nlohmann_json::nlohmann_json)

target_sources(warpverbs_cli PRIVATE sim/json.cpp sim/sim.cpp sim/study.cpp sim/svg.cpp
                                     sim/table.cpp sim/values.cpp)
target_link_libraries(warpverbs_cli PRIVATE wv_sim)
set_source_files_properties(sim/json.cpp PROPERTIES COMPILE_OPTIONS -O0)

# Parsing flags and printing JSON need no speed, and take far longer to compile with it.
set_source_files_properties(json.cpp main.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(run_preload.cpp PROPERTIES COMPILE_DEFINITIONS
                            WARPVERBS_LIBRARY_ARCHITECTURE="${CMAKE_LIBRARY_ARCHITECTURE}")

if(WARPVERBS_HAVE_CUDA)
  target_sources(warpverbs_cli PRIVATE perf/gpu.cpp perf/kernels.cu perf/storage_gpu.cpp
                                       perf/stream_driver.cpp)
  target_link_libraries(warpverbs_cli PRIVATE CUDA::cudart_static)
else()
  target_sources(warpverbs_cli PRIVATE perf/no_gpu.cpp)
  set_source_files_properties(machine.cpp perf/no_gpu.cpp PROPERTIES COMPILE_DEFINITIONS
                              WARPVERBS_NO_CUDA_REASON="${WARPVERBS_NO_CUDA_REASON}")
endif()
