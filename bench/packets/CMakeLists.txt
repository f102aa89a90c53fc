if(WARPVERBS_HAVE_CUDA)
  add_executable(packet_rates EXCLUDE_FROM_ALL main.cpp receivers.cu traffic.cpp)
  target_include_directories(packet_rates PRIVATE ${PROJECT_SOURCE_DIR}/examples
                                                  ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(packet_rates PRIVATE warpverbs::packets wv_packets CUDA::cudart_static)
  set_source_files_properties(main.cpp traffic.cpp PROPERTIES UNITY_GROUP host)
  set_target_properties(packet_rates PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_link_options(packet_rates PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-lto>)
endif()
