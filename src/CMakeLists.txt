# One static library for each layer, so that a layer's tests link only what it may use.
add_library(wv_headers INTERFACE)
target_include_directories(wv_headers INTERFACE ${PROJECT_SOURCE_DIR}/include
                                                ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(wv_headers INTERFACE fmt::fmt Threads::Threads)
target_compile_definitions(wv_headers INTERFACE WARPVERBS_HAVE_CUDA=$<BOOL:${WARPVERBS_HAVE_CUDA}>
                           WARPVERBS_HAVE_VERBS=$<BOOL:${WARPVERBS_HAVE_VERBS}>)

function(wv_layer name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(wv_${name} STATIC ${sources})
  target_link_libraries(wv_${name} PUBLIC wv_headers ${ARGN})
  if(WARPVERBS_LTO AND CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT WARPVERBS_SANITIZE
     AND name MATCHES "^(wire|memory|transport|link|nic)$")
    # Every packet crosses these layers, and inlining between them raises the rate of small ones by
    # a seventh. The objects also hold plain code, for any linker that cannot do that.
    target_compile_options(wv_${name} PRIVATE
                           "$<$<NOT:$<CONFIG:Debug>>:-O3;-flto=auto;-ffat-lto-objects>")
    # At link time g++ forgets that fmt is a system header, and misses a bounds check in it.
    target_link_options(wv_${name} INTERFACE -Wno-stringop-overflow)
    wv_precompile(packet_layers TARGETS wv_${name})
  elseif(WARPVERBS_SANITIZE AND name MATCHES "^(wire|memory|transport|sim|link|nic)$")
    wv_precompile(packet_layers TARGETS wv_${name})
  else()
    wv_precompile(layers TARGETS wv_${name})
  endif()
endfunction()

# The library's kernels become fat binaries. `embedder`, a source of `target`, finds each as
# NAME.fatbin in the folder WARPVERBS_IMAGES.
function(wv_image name source architectures target embedder)
  add_library(wv_${name} OBJECT ${source})
  target_link_libraries(wv_${name} PRIVATE wv_headers)
  target_compile_options(wv_${name} PRIVATE --fatbin)
  set_target_properties(wv_${name} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  set(image ${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin)
  add_custom_command(OUTPUT ${image}
                     COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_OBJECTS:wv_${name}> ${image}
                     DEPENDS wv_${name} $<TARGET_OBJECTS:wv_${name}>)
  target_sources(${target} PRIVATE ${image})
  set_property(SOURCE ${embedder} APPEND PROPERTY OBJECT_DEPENDS ${image})
  set_source_files_properties(${embedder} PROPERTIES COMPILE_DEFINITIONS
                              "WARPVERBS_IMAGES=\"${CMAKE_CURRENT_BINARY_DIR}\"")
endfunction()

wv_layer(base spdlog::spdlog)
wv_layer(wire wv_base isal::isal)
wv_layer(cuda wv_base ${CMAKE_DL_LIBS})
wv_layer(memory wv_base)
wv_layer(transport wv_wire wv_memory)
wv_layer(sim wv_transport)
wv_layer(cm wv_base)
wv_layer(link wv_wire)
wv_layer(nic wv_transport wv_link)
wv_layer(gpu wv_nic wv_cuda)
wv_layer(verbs wv_gpu)
wv_layer(local wv_gpu)
wv_layer(api wv_verbs wv_local)
wv_layer(world wv_api)

# libibverbs is loaded at run time, so only its header is needed.
if(WARPVERBS_HAVE_VERBS)
  target_include_directories(wv_verbs SYSTEM PUBLIC ${IBVERBS_INCLUDE_DIR})
else()
  set_target_properties(wv_verbs PROPERTIES SOURCES verbs/open_path.cpp)
endif()

# Some builds of spdlog bring their own fmt, which cannot share a source with the precompiled one.
set_source_files_properties(base/log.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            SKIP_UNITY_BUILD_INCLUSION ON)

if(WARPVERBS_HAVE_CUDA)
  # The driver is loaded at run time, so only its header is needed.
  target_include_directories(wv_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})

  wv_image(mover gpu/mover.cu "${WARPVERBS_MOVER_ARCHITECTURES}" wv_gpu gpu/cuda_device.cpp)
  foreach(name stream_kernels page_kernel)
    wv_image(${name} gpu/${name}.cu "${CMAKE_CUDA_ARCHITECTURES}" wv_gpu gpu/cuda_device.cpp)
  endforeach()
else()
  target_compile_definitions(wv_cuda PRIVATE "WARPVERBS_NO_CUDA_REASON=\"${WARPVERBS_NO_CUDA_REASON}\"")
endif()

# wv_mpi_binding(NAME MPI_TARGET) builds the part of the MPI extension that depends on mpi.h.
function(wv_mpi_binding name mpi)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/mpi/binding/*.cpp)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC wv_mpi ${mpi})
  wv_precompile(layers TARGETS ${name})
endfunction()

if(MPI_CXX_FOUND)
  wv_layer(mpi wv_world)
  wv_mpi_binding(wv_mpi_binding MPI::MPI_CXX)
else()
  message(STATUS "warpverbs: the MPI extension is off, since it needs MPI (libopenmpi-dev)")
endif()

# What users link. The command and the tests, which reach below the public API, link the layers.
add_library(warpverbs SHARED)
add_library(warpverbs::warpverbs ALIAS warpverbs)

# wv_publish(LAYER...) puts layers that define parts of the public API into that library, whole.
function(wv_publish)
  foreach(layer IN LISTS ARGN)
    target_sources(warpverbs PRIVATE $<TARGET_OBJECTS:${layer}>)
    target_link_libraries(warpverbs PRIVATE ${layer})
  endforeach()
endfunction()

# wv_feature(NAME) publishes the layer wv_NAME, and gives users warpverbs::NAME to link for it.
function(wv_feature name)
  wv_publish(wv_${name})
  add_library(warpverbs_${name} INTERFACE)
  add_library(warpverbs::${name} ALIAS warpverbs_${name})
  target_link_libraries(warpverbs_${name} INTERFACE warpverbs)
  set_target_properties(warpverbs_${name} PROPERTIES EXPORT_NAME ${name})
endfunction()

wv_publish(wv_base wv_cuda wv_api wv_world)
target_include_directories(warpverbs INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(warpverbs INTERFACE cxx_std_20)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Later ones pass that on to a user's CUDA sources.
  target_compile_options(warpverbs INTERFACE
                         $<BUILD_INTERFACE:$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-std=c++20>>)
endif()
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/warpverbs.map)
# Its threads may outlast the last object, so it is never unloaded.
target_link_options(warpverbs PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete
                    LINKER:-Bsymbolic-functions)
# Kernels have the layout of the rings compiled in, which a minor release may change.
set_target_properties(warpverbs PROPERTIES LINKER_LANGUAGE CXX LINK_DEPENDS ${exports}
                      VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(MPI_CXX_FOUND)
  # Static, so that its MPI calls take precedence in whatever order a program names its libraries.
  add_library(warpverbs_mpi STATIC $<TARGET_OBJECTS:wv_mpi> $<TARGET_OBJECTS:wv_mpi_binding>)
  add_library(warpverbs::mpi ALIAS warpverbs_mpi)
  target_link_libraries(warpverbs_mpi PUBLIC warpverbs MPI::MPI_CXX PRIVATE fmt::fmt Threads::Threads)
  set_target_properties(warpverbs_mpi PROPERTIES LINKER_LANGUAGE CXX OUTPUT_NAME warpverbs-mpi
                        EXPORT_NAME mpi)
endif()
