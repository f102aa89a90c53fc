add_executable(flows flows.cpp)
target_link_libraries(flows PRIVATE warpverbs::warpverbs wv_base)

add_executable(many_queues many_queues.cpp)
target_link_libraries(many_queues PRIVATE warpverbs::warpverbs wv_base)

if(WARPVERBS_HAVE_CUDA)
  add_executable(path_floor path_floor/kernels.cu path_floor/main.cpp path_floor/network.cpp)
  target_link_libraries(path_floor PRIVATE wv_base isal::isal CUDA::cudart_static)

  add_executable(local_peer local_peer/kernels.cu local_peer/main.cpp)
  target_include_directories(local_peer PRIVATE . ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(local_peer PRIVATE warpverbs::warpverbs CUDA::cudart_static fmt::fmt)
endif()

if(WARPVERBS_HAVE_CUDA AND MPI_CXX_FOUND)
  add_executable(stream_step stream_step/exchanges.cpp stream_step/main.cpp stream_step/relay.cu
                             stream_step/report.cpp)
  target_include_directories(stream_step PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(stream_step PRIVATE warpverbs::warpverbs MPI::MPI_CXX CUDA::cudart_static
                                            fmt::fmt ${CMAKE_DL_LIBS})
endif()
