add_executable(first_write first_write/from_cpu.cpp first_write/main.cpp first_write/second_rank.cpp)
target_link_libraries(first_write PRIVATE warpverbs::warpverbs)
if(WARPVERBS_HAVE_CUDA)
  target_sources(first_write PRIVATE first_write/from_kernel.cu)
else()
  target_compile_definitions(first_write PRIVATE NO_CUDA_REASON="${WARPVERBS_NO_CUDA_REASON}")
endif()

# MPI libraries are not clean under the sanitizers, and these add no library code to check.
if(WARPVERBS_SANITIZE)
  return()
endif()

add_library(example_common STATIC common/processor.cpp)
target_include_directories(example_common PUBLIC .)
target_link_libraries(example_common PUBLIC warpverbs::warpverbs Threads::Threads)
target_compile_definitions(example_common PRIVATE WARPVERBS_HAVE_CUDA=$<BOOL:${WARPVERBS_HAVE_CUDA}>)
if(WARPVERBS_HAVE_CUDA)
  target_link_libraries(example_common PUBLIC CUDA::cudart_static)
  target_compile_options(example_common INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda>)
else()
  set_source_files_properties(jacobi/from_kernel.cu jacobi/kernels.cu moe/layers.cu
                              PROPERTIES LANGUAGE CXX)
endif()

add_executable(moe moe/layers.cu moe/main.cpp)
target_link_libraries(moe PRIVATE example_common)

if(TARGET warpverbs::mpi)
  add_executable(jacobi jacobi/domain.cpp jacobi/from_host.cpp jacobi/from_kernel.cu
                        jacobi/from_stream.cpp jacobi/kernels.cu jacobi/main.cpp)
  target_link_libraries(jacobi PRIVATE example_common warpverbs::mpi)
endif()
