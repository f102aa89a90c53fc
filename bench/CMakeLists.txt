if(WARPVERBS_HAVE_CUDA)
  add_executable(path_floor path_floor/kernels.cu path_floor/main.cpp path_floor/network.cpp)
  target_link_libraries(path_floor PRIVATE wv_base isal::isal CUDA::cudart_static)
endif()
