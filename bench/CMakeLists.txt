add_executable(many_queues many_queues.cpp)
target_link_libraries(many_queues PRIVATE wv_api)

if(WARPVERBS_HAVE_CUDA)
  add_executable(path_floor path_floor/kernels.cu path_floor/main.cpp path_floor/network.cpp)
  target_link_libraries(path_floor PRIVATE wv_base isal::isal CUDA::cudart_static)
endif()

if(WARPVERBS_HAVE_CUDA AND MPI_CXX_FOUND)
  add_executable(stream_step stream_step/exchanges.cpp stream_step/main.cpp stream_step/relay.cu
                             stream_step/report.cpp)
  target_include_directories(stream_step PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(stream_step PRIVATE warpverbs::warpverbs MPI::MPI_CXX CUDA::cudart_static
                                            fmt::fmt ${CMAKE_DL_LIBS})
endif()
