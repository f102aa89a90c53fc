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
wv_precompile(layers TARGETS wv_packets)
set_target_properties(wv_packets PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

add_library(warpverbs_packets INTERFACE)
target_link_libraries(warpverbs_packets INTERFACE warpverbs $<LINK_ONLY:wv_packets>)
add_library(warpverbs::packets ALIAS warpverbs_packets)

# The parsers are all in headers.
set(packet_headers_fuzzer_links wv_headers)

if(TARGET warpverbs_cli)
  add_subdirectory(cli/packets)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT WARPVERBS_SANITIZE)
  add_subdirectory(examples/sensor_fft)
  add_subdirectory(bench/packets)
endif()
