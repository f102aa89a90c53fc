# Packet processing: the library, its command, its example and its benchmark.
find_path(PCAP_INCLUDE_DIR pcap/pcap.h)
find_library(PCAP_LIBRARY pcap)
set(has_current_pcap "")
if(PCAP_INCLUDE_DIR AND PCAP_LIBRARY)
  file(STRINGS ${PCAP_INCLUDE_DIR}/pcap/pcap.h has_current_pcap REGEX "pcap_init\\(")
endif()
if(NOT has_current_pcap)
  message(STATUS "warpverbs: packet processing is off, since it needs libpcap-dev 1.10 or later")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/packets/*.cpp)
add_library(wv_packets STATIC ${sources})
target_include_directories(wv_packets SYSTEM PUBLIC ${PCAP_INCLUDE_DIR})
target_link_libraries(wv_packets PUBLIC wv_gpu ${PCAP_LIBRARY})

function(wv_precompile_packets target)
  wv_precompile(layers TARGETS ${target})
  set_target_properties(${target} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
endfunction()
wv_precompile_packets(wv_packets)
wv_feature(packets)

# For kernels that are slow to compile and run where they were built. Of the default architectures,
# a machine with a GPU gets only its machine code, and any other only the PTX.
function(wv_one_architecture target)
  find_program(nvidia_smi nvidia-smi NO_CACHE)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES})
  if(nvidia_smi)
    list(FILTER architectures EXCLUDE REGEX "-virtual$")
  else()
    list(FILTER architectures EXCLUDE REGEX "-real$")
  endif()
  if(architectures AND NOT DEFINED CACHE{CMAKE_CUDA_ARCHITECTURES})
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  endif()
endfunction()

# The parsers are all in headers.
set(packet_headers_fuzzer_links wv_headers)

if(TARGET warpverbs_cli)
  add_subdirectory(cli/packets)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT WARPVERBS_SANITIZE)
  add_subdirectory(examples/sensor_fft)
  add_subdirectory(bench/packets)
endif()
