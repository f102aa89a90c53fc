add_executable(flows flows.cpp)
target_link_libraries(flows PRIVATE warpverbs::warpverbs wv_base)

add_executable(many_queues many_queues.cpp)
target_link_libraries(many_queues PRIVATE warpverbs::warpverbs wv_base)

add_executable(socket_floor socket_floor.cpp)
target_include_directories(socket_floor PRIVATE ${PROJECT_SOURCE_DIR}/examples ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(socket_floor PRIVATE wv_base)

# What `make bench` builds.
add_custom_target(bench_programs)
add_dependencies(bench_programs many_queues socket_floor)

if(WARPVERBS_HAVE_CUDA)
  add_executable(gpu_floor gpu_floor.cu)
  target_link_libraries(gpu_floor PRIVATE CUDA::cudart_static)

  add_executable(path_floor path_floor/kernels.cu path_floor/main.cpp path_floor/network.cpp)
  target_link_libraries(path_floor PRIVATE wv_base isal::isal CUDA::cudart_static)
  add_dependencies(bench_programs gpu_floor path_floor)

  add_executable(local_peer local_peer/kernels.cu local_peer/main.cpp)
  target_include_directories(local_peer PRIVATE . ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(local_peer PRIVATE warpverbs::warpverbs CUDA::cudart_static fmt::fmt)
endif()

if(WARPVERBS_HAVE_CUDA AND MPI_CXX_FOUND)
  add_library(bench_ranks STATIC ranks/nccl.cpp ranks/ranks.cpp)
  target_include_directories(bench_ranks PUBLIC . ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(bench_ranks PUBLIC warpverbs::warpverbs MPI::MPI_CXX CUDA::cudart_static
                                           ${CMAKE_DL_LIBS})

  add_executable(stream_step stream_step/exchanges.cpp stream_step/main.cpp stream_step/relay.cu
                             stream_step/report.cpp)
  target_link_libraries(stream_step PRIVATE bench_ranks fmt::fmt)

  add_executable(bulk_transfer bulk_transfer/contenders.cpp bulk_transfer/main.cpp)
  target_link_libraries(bulk_transfer PRIVATE bench_ranks)
  add_dependencies(bench_programs bulk_transfer stream_step)
endif()
