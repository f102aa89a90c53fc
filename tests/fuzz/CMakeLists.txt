# One libFuzzer program for each *_fuzzer.cpp. With clang, in a build folder of its own:
#   cmake -DWARPVERBS_FUZZ=ON ...; cmake --build ... --target fuzzers; ctest -L fuzz
option(WARPVERBS_FUZZ "Build the libFuzzer targets, and instrument the library for them" OFF)
set(WARPVERBS_FUZZ_SECONDS 10 CACHE STRING "How long ctest runs each fuzzer")
file(GLOB sources CONFIGURE_DEPENDS *_fuzzer.cpp)

if(NOT WARPVERBS_FUZZ)
  # Never built, but it puts the sources in compile_commands.json for clang-tidy.
  add_library(fuzzer_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_include_directories(fuzzer_sources PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzzer_sources PRIVATE wv_headers)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR WARPVERBS_HAVE_CUDA)
  message(FATAL_ERROR "WARPVERBS_FUZZ needs -DCMAKE_CXX_COMPILER=clang++ and -DWARPVERBS_CUDA=OFF")
endif()

# Every layer uses wv_headers, and so does whatever links one.
set(sanitizers -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
target_compile_options(wv_headers INTERFACE ${sanitizers} -O1 -g1)
target_link_options(wv_headers INTERFACE ${sanitizers})

# The parsers of the world layer, without the whole library that the rest of it needs.
file(GLOB parsers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/world/*.cpp)
list(FILTER parsers INCLUDE REGEX "/(message|node_list|root_address)\\.cpp$")
add_library(wv_world_parsers STATIC EXCLUDE_FROM_ALL ${parsers})
target_link_libraries(wv_world_parsers PUBLIC wv_base)

# What each fuzzer links. One that is not listed here, or by its feature, gets the whole library.
set(packet_fuzzer_links wv_wire)
set(bootstrap_fuzzer_links wv_world_parsers)
set(transport_fuzzer_links wv_transport)
set(cm_fuzzer_links wv_cm)

add_custom_target(fuzzers)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  if(NOT DEFINED ${name}_links)
    set(${name}_links wv_world)
  endif()
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${${name}_links})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
  add_test(NAME fuzz.${name} COMMAND ${name} -seed=1 -max_len=4200 -len_control=20
                                     -max_total_time=${WARPVERBS_FUZZ_SECONDS})
  set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz)
endforeach()
